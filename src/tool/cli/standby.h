/* A child of `run` that finishes a job for it if `run` is killed by SIGKILL. */
#pragma once

#include <sys/types.h>

/*
 * The child calls `job` once we have died, with our memory and descriptors as they are now. Returns
 * its pid, or logs the error and returns -1.
 */
pid_t standby_start(void (*job)(void *context), void *context);

/* Kills and reaps the child, so that it never calls `job`. Does nothing for a pid of 0. */
void standby_dismiss(pid_t standby);
