#pragma once

#include <pthread.h>
#include <time.h>

/* Starts a thread that never takes one of the program's signals. Returns 0 or an errno. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* gettid() with no system call: Linux makes the id of a thread's CPU clock from it. */
static inline pid_t thread_id(void)
{
	clockid_t clock;

	return pthread_getcpuclockid(pthread_self(), &clock) ? 0 : ~(clock >> 3);
}
