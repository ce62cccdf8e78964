/* Starts the library's threads, joins them at exit, and reads a thread's files in /proc. */
#include "os/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "os/last_thread.h"
#include "os/streams.h"
#include "util/clock.h"
#include "util/lock.h"

#define EXIT_TIMEOUT_NS (500 * NS_PER_MS)

struct launch {
	const char *name;
	void *(*run)(void *);
	void *argument;
	sem_t has_begun;
};

static void *begin(void *argument)
{
	struct launch *launch = argument;
	void *(*run)(void *) = launch->run;
	void *volatile own_argument = launch->argument; /* kept across the setjmp() below */

	/* The thread names itself, since libc would open a file to name another thread. */
	pthread_setname_np(pthread_self(), launch->name);
	last_thread_note_start();
	sem_post(&launch->has_begun);
	pthread_cleanup_push(last_thread_note_end, NULL);
	run(own_argument);
	pthread_cleanup_pop(1);
	return NULL;
}

/*
 * A sanitizer sets a new thread up under locks of its own, and a child that is forked meanwhile
 * finds them held for ever. Programs often fork straight after opening a device, so we wait for
 * that.
 */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
	struct launch launch = { .name = name, .run = run, .argument = argument };
	int cancel = cancel_disable();
	sigset_t all;
	sigset_t previous;

	sem_init(&launch.has_begun, 0, 0);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);

	int error = pthread_create(thread, NULL, begin, &launch);

	while (!error && sem_wait(&launch.has_begun))
		continue;
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	last_thread_watch();
	cancel_restore(cancel);
	return error;
}

/* This uses the wall clock, since TSan supports no join with a deadline on the monotonic one. */
void thread_join_at_exit(pthread_t thread)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);

	struct timespec deadline = timespec_of((uint64_t)now.tv_sec * NS_PER_S +
	                                       (uint64_t)now.tv_nsec + EXIT_TIMEOUT_NS);

	if (pthread_timedjoin_np(thread, NULL, &deadline))
		pthread_detach(thread);
}

int thread_read_file(pid_t process, pid_t thread, const char *name, char *text, size_t size)
{
	char path[64];

	(void)snprintf(path, sizeof(path), "/proc/%d/task/%d/%s", process, thread, name);

	int fd = FD_AVOIDING_STDIO(open(path, O_RDONLY | O_CLOEXEC));
	ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);
	int error = length < 0 ? errno : 0;

	if (fd >= 0)
		close(fd);
	text[length < 0 ? 0 : length] = '\0';
	return error;
}
