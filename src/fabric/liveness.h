/*
 * Liveness pipes turn the death of a member (one process's open device; see table.h) into an event.
 * Each member holds a named pipe open and never writes to it, so peers that have the read end see a
 * hang-up when it dies. Functions return 0 or an errno.
 */
#pragma once

#include "fabric/table.h"

int liveness_pipe_open(const struct fabric_member *member, int *fd);
void liveness_pipe_close(const struct fabric_member *member, int fd);

/* Opens the read end of that member's pipe. Returns ESRCH if the member has gone already. */
int liveness_pipe_watch(const struct fabric_member *member, uint32_t identity, int *fd);
