/* A child of `run` that finishes a job for it if `run` is killed by SIGKILL. */
#pragma once

#include <sys/types.h>

/*
 * The child calls `job` once we have died, with our memory and descriptors as they are now. Returns
 * its pid, or -1 after saying why.
 */
pid_t standby_start(void (*job)(void *context), void *context);

/* Ends it without the job, and waits for it. Does nothing for a pid of 0. */
void standby_dismiss(pid_t standby);
