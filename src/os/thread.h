/* The library's own threads, and what the kernel says of any thread. */
#pragma once

#include <pthread.h>
#include <time.h>

/*
 * Starts a thread that never takes one of the program's signals. Returns 0 or an errno.
 *
 * Join it in the call that releases it, or keep it until exit. A thread that ends by itself calls
 * madvise() at a moment that the program cannot know, and libfabric may be patching that function.
 */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/*
 * Joins a thread that a destructor has told to stop, since a leak checker would blame the program
 * for a thread that remains. It times out soon, because exit() may have interrupted the holder of a
 * lock.
 */
void thread_join_at_exit(pthread_t thread);

/* Reads a file of the thread's folder in /proc. Returns 0, or an errno and leaves `text` empty. */
int thread_read_file(pid_t process, pid_t thread, const char *name, char *text, size_t size);

/*
 * gettid() with no system call: Linux makes the id of a thread's CPU clock from the thread id,
 * inverted and shifted left by 3.
 */
static inline pid_t thread_id(void)
{
	clockid_t clock;

	return pthread_getcpuclockid(pthread_self(), &clock) ? 0 : ~(clock >> 3);
}
