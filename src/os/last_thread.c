/*
 * A process exits with 0 when its last thread calls pthread_exit(), and the library's own threads
 * must not prevent that. So once the main thread has ended, a thread here waits until only ours are
 * left, and then calls exit().
 */
#include "os/last_thread.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/fork.h"
#include "os/streams.h"
#include "os/thread.h"
#include "util/base.h"
#include "util/clock.h"

#define PERIOD_NS (50 * NS_PER_MS)

static _Atomic unsigned started, ended; /* threads of ours */
static atomic_bool main_has_left;
static atomic_bool is_watching;
static sigset_t main_signal_mask;
static pthread_key_t on_main_exit;

void last_thread_note_start(void)
{
	started++;
}

void last_thread_note_end(void *unused)
{
	ended++;
}

/* Returns how many threads are alive beside a main thread that has ended; otherwise 0. */
static unsigned count_survivors(void)
{
	FILE *in = AVOIDING_STDIO(fopen("/proc/self/status", "re"));
	bool main_has_ended = false;
	unsigned count = 0;
	char line[128];

	if (!in)
		return 0;
	while (!count && fgets(line, sizeof(line), in)) {
		main_has_ended |= strncmp(line, "State:\tZ", strlen("State:\tZ")) == 0;
		if (strncmp(line, "Threads:", strlen("Threads:")) == 0)
			count = (unsigned)strtoul(line + strlen("Threads:"), NULL, 10);
	}
	(void)fclose(in);
	return main_has_ended && count ? count - 1 : 0;
}

/*
 * Reading `started` before the kernel's count, and `ended` after it, can only undercount our
 * threads. So this is never true too early.
 */
static bool only_ours_are_left(void)
{
	unsigned started_before = started;
	unsigned survivors = count_survivors();

	return survivors && survivors == started_before - ended;
}

static void *watch(void *unused)
{
	struct timespec period = timespec_of(PERIOD_NS);

	while (!only_ours_are_left())
		nanosleep(&period, NULL);
	/* The program's exit handlers run here. */
	pthread_sigmask(SIG_SETMASK, &main_signal_mask, NULL);
	exit(0);
}

void last_thread_watch(void)
{
	pthread_t thread;

	if (!main_has_left || started == ended || atomic_exchange(&is_watching, true))
		return;
	if (thread_start(&thread, "shadownic-exit", watch, NULL))
		is_watching = false;
	else
		pthread_detach(thread);
}

static void note_main_exit(void *unused)
{
	pthread_sigmask(SIG_SETMASK, NULL, &main_signal_mask);
	main_has_left = true;
	last_thread_watch();
}

/* In a child, the thread that forked is the main one. */
static void treat_caller_as_main(void)
{
	started = ended = 0;
	main_has_left = is_watching = false;
	/* Any value but NULL makes the key's destructor run when this thread ends. */
	pthread_setspecific(on_main_exit, &on_main_exit);
}

__attribute__((constructor)) static void watch_main_thread(void)
{
	if (pthread_key_create(&on_main_exit, note_main_exit))
		return;
	pthread_setspecific(on_main_exit, &on_main_exit);
	fork_register(FORK_THREADS, (struct fork_handlers){ .in_child = treat_caller_as_main });
}
