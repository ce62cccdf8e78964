#include "util/thread.h"

#include <semaphore.h>
#include <signal.h>

#include "util/lock.h"

struct launch {
	void *(*run)(void *);
	void *argument;
	sem_t has_begun;
};

static void *begin(void *argument)
{
	struct launch *launch = argument;
	void *(*run)(void *) = launch->run;

	argument = launch->argument;
	sem_post(&launch->has_begun);
	return run(argument);
}

/*
 * A sanitizer sets a new thread up under locks of its own, and a child that is forked meanwhile
 * finds them held for ever. Programs often fork straight after opening a device, so we wait for
 * that.
 */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
	struct launch launch = { .run = run, .argument = argument };
	int cancel = cancel_disable();
	sigset_t all;
	sigset_t previous;

	sem_init(&launch.has_begun, 0, 0);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);

	int error = pthread_create(thread, NULL, begin, &launch);

	if (!error)
		pthread_setname_np(*thread, name);
	while (!error && sem_wait(&launch.has_begun))
		continue;
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	cancel_restore(cancel);
	return error;
}
