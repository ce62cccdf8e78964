/* Tracks which ranked locks each thread holds, in builds with assertions. */
#include "util/lock.h"

#include <assert.h>
#include <stdatomic.h>
#include <stddef.h>

#ifndef NDEBUG

/*
 * The locks that this thread holds, newest first, linked through `outer`. One store adds or removes
 * a lock, so a signal handler always finds a whole list. A forked child inherits the list together
 * with the locks.
 */
static _Thread_local struct ranked_lock *innermost;

void lock_check_order(const struct ranked_lock *lock)
{
	assert(!innermost || innermost->rank < lock->rank);
}

void lock_note_acquired(struct ranked_lock *lock)
{
	lock->outer = innermost;
	atomic_signal_fence(memory_order_seq_cst);
	innermost = lock;
}

void lock_note_released(struct ranked_lock *lock)
{
	struct ranked_lock **link = &innermost;

	assert(lock_is_held(lock));
	while (*link != lock)
		link = &(*link)->outer;
	*link = lock->outer;
}

bool lock_is_held(const struct ranked_lock *lock)
{
	for (const struct ranked_lock *held = innermost; held; held = held->outer)
		if (held == lock)
			return true;
	return false;
}

bool lock_rank_is_held(enum lock_rank rank)
{
	for (const struct ranked_lock *held = innermost; held; held = held->outer)
		if (held->rank == rank)
			return true;
	return false;
}

#endif
