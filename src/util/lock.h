/*
 * Locks are pthread mutexes, so that a race detector in the user's program sees them. Our critical
 * sections are short, so they spin briefly before they sleep.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

static inline void lock_init(pthread_mutex_t *lock)
{
	*lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
}

/* A verb must not be cancelled halfway, so bracket any cancellation point with these two. */
static inline int cancel_disable(void)
{
	int previous;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous);
	return previous;
}

static inline void cancel_restore(int previous)
{
	pthread_setcancelstate(previous, NULL);
}

/* For a section with system calls in it. Pass the result to the second. */
static inline int lock_uncancellably(pthread_mutex_t *lock)
{
	int cancel = cancel_disable();

	pthread_mutex_lock(lock);
	return cancel;
}

static inline void unlock_and_restore(pthread_mutex_t *lock, int cancel)
{
	pthread_mutex_unlock(lock);
	cancel_restore(cancel);
}

/* glibc notes the holder just after the lock is taken, so `false` may be wrong for an instant. */
static inline bool lock_is_held_by(const pthread_mutex_t *lock, pid_t thread)
{
	return __atomic_load_n(&lock->__data.__owner, __ATOMIC_RELAXED) == thread;
}

static inline void cond_wait(pthread_cond_t *cond, pthread_mutex_t *lock)
{
	int previous = cancel_disable();

	pthread_cond_wait(cond, lock);
	cancel_restore(previous);
}
