#pragma once

#include <pthread.h>
#include <signal.h>
#include <time.h>

/* Starts a thread that never takes one of the program's signals. Returns 0 or an errno. */
static inline int thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                               void *argument)
{
	sigset_t all;
	sigset_t previous;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);

	int error = pthread_create(thread, NULL, run, argument);

	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	if (!error)
		pthread_setname_np(*thread, name);
	return error;
}

/* gettid() with no system call: Linux makes the id of a thread's CPU clock from it. */
static inline pid_t thread_id(void)
{
	clockid_t clock;

	return pthread_getcpuclockid(pthread_self(), &clock) ? 0 : ~(clock >> 3);
}
