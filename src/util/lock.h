/* Helpers for pthread mutexes, and the ranked locks of the driver and the device. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <time.h>

#include "util/base.h"
#include "util/mutex.h"

/* Our critical sections are short, so the mutex spins briefly before it sleeps. */
static inline void lock_init(pthread_mutex_t *lock)
{
	*lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
}

static inline struct timespec in_one_second(void)
{
	struct timespec deadline;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec++;
	return deadline;
}

/* For a lock whose holder may be unable to go on. Returns whether the lock was taken. */
static inline bool lock_within_a_second(pthread_mutex_t *lock)
{
	struct timespec deadline = in_one_second();

	return pthread_mutex_timedlock(lock, &deadline) == 0;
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

/*
 * The lock order of the driver and the device. A thread may wait for a lock only if its rank is
 * later in this list than that of the last lock that the thread took and still holds.
 */
enum lock_rank {
	RANK_SERVICE,
	RANK_QP_MODIFY,
	RANK_DEVICE_LISTS,
	RANK_POST,
	RANK_CQ,
	RANK_TABLE_OR_SRQ,
	RANK_CHECK,
	RANK_FIRST_ENGINE,
	RANK_LAST_ENGINE = RANK_FIRST_ENGINE + 7,
	RANK_DEVICE_SHARED, /* what engines share: an EQ, an SRQ or a word of memory */
};

/* A mutex whose order and holder are checked in builds with assertions. */
struct ranked_lock {
	struct mutex mutex;
	enum lock_rank rank;
	struct ranked_lock *outer; /* with assertions: the lock that its holder took before it */
};

#ifdef NDEBUG
#define lock_check_order(lock) ((void)0)
#define lock_note_acquired(lock) ((void)0)
#define lock_note_released(lock) ((void)0)
#else
void lock_check_order(const struct ranked_lock *lock);
void lock_note_acquired(struct ranked_lock *lock);
void lock_note_released(struct ranked_lock *lock);

/* For use in assert(). Both ask about the calling thread. */
bool lock_is_held(const struct ranked_lock *lock);
bool lock_rank_is_held(enum lock_rank rank);
#endif

static inline void ranked_lock_init(struct ranked_lock *lock, enum lock_rank rank)
{
	*lock = (struct ranked_lock){ .rank = rank };
}

static ALWAYS_INLINE void lock_acquire(struct ranked_lock *lock)
{
	lock_check_order(lock);
	mutex_lock(&lock->mutex);
	lock_note_acquired(lock);
}

/*
 * A try cannot deadlock, so it is allowed in any order. Signal handlers and fork handlers rely on
 * that: they enter the device with a try, whichever locks their thread already holds.
 */
static ALWAYS_INLINE bool lock_try_acquire(struct ranked_lock *lock)
{
	if (unlikely(!mutex_try_lock(&lock->mutex)))
		return false;
	lock_note_acquired(lock);
	return true;
}

static ALWAYS_INLINE void lock_release(struct ranked_lock *lock)
{
	lock_note_released(lock);
	mutex_unlock(&lock->mutex);
}

/* Releases the lock until the condition is signaled. */
static inline void lock_wait(struct condition *condition, struct ranked_lock *lock)
{
	lock_note_released(lock);
	lock_check_order(lock);
	condition_wait(condition, &lock->mutex);
	lock_note_acquired(lock);
}
