/*
 * A member's death as an event. It holds a named pipe open and never writes to it, so those who
 * have the other end see a hang-up when it goes. Functions return 0 or an errno.
 */
#pragma once

#include "fabric/table.h"

int liveness_pipe_open(const struct fabric_member *member, int *fd);
void liveness_pipe_close(const struct fabric_member *member, int fd);

/* Opens the other end of that member's. ESRCH if it has gone already. */
int liveness_pipe_watch(const struct fabric_member *member, uint32_t identity, int *fd);
