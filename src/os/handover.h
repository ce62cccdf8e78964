/*
 * A handover passes the devices of a process that daemonises to its child. The devices live in the
 * process, so only one side of a fork can have them.
 *
 * A fork leaves them with the parent, and makes the child an offer: a copy of the devices, taken
 * while they were paused. The offer stands until the parent uses a device again. If the parent
 * exits while the offer stands, the child takes over. A thread in the child waits to learn which
 * happens. A child that forks again in the meantime passes the offer on.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "util/base.h"

extern atomic_bool handover_offer_stands; /* in a parent */
extern atomic_bool handover_is_awaited;   /* in a child */

/* Held across a fork, a takeover and the parent's exit. It is outside every other lock. */
extern pthread_mutex_t handover_lock;

/*
 * For the fork handler, which holds handover_lock. The child calls handover_start_waiter() after
 * every module's step.
 */
void handover_before_fork(bool has_devices);
bool handover_in_parent(void); /* returns whether the child has taken over already */
void handover_in_child(void);
void handover_start_waiter(void);

/* For a `before` handler (see fork.h): whether this fork makes an offer. */
bool handover_is_being_offered(void);
/* For a `before` handler that cannot pause its module: this fork makes no offer. */
void handover_cancel(void);

/* The parent's side. */

__attribute__((cold)) void handover_withdraw(void);

/* Withdraws any offer, since the child's copy is now out of date. Safe under any lock. */
static inline void handover_mark_child_copy_stale(void)
{
	if (unlikely(atomic_load_explicit(&handover_offer_stands, memory_order_relaxed)))
		handover_withdraw();
}

/*
 * Each of our threads brackets its work with these, holding no lock. The thread is paused during a
 * fork and briefly after. Otherwise handling a packet would count as using the device, and withdraw
 * the offer of a parent that is about to exit.
 */
void background_work_begin(void);
void background_work_end(void);

/* Sets the longest time for which our threads stay idle after a fork. The default is a second. */
void handover_set_max_idle(uint64_t duration_ns);

/* For a destructor: whether a child is about to take over the things that it would remove. */
bool forked_child_will_take_over(void);

/*
 * Hands over when the process is about to end without destructors. Safe in a signal handler and
 * after vfork().
 */
void handover_at_exit(void);

/* Brackets daemon(), whose parent is known to leave. */
void handover_set_daemonising(bool is_on);

/* The child's side. */

/*
 * Closes a descriptor inherited from the parent, or keeps it open while there is an offer. Ignores
 * -1.
 */
void close_unless_handover_pending(int fd);

enum handover_patience {
	/*
	 * The caller can do without the devices, so it waits only while the parent is not asleep.
	 */
	HANDOVER_WAIT_BRIEFLY,
	HANDOVER_WAIT_LONG,
};

__attribute__((cold)) void handover_await(enum handover_patience patience);

/* Returns once this process has taken over, or never will. Call it with no lock held. */
static inline void handover_wait_if_pending(enum handover_patience patience)
{
	if (unlikely(handover_is_awaited))
		handover_await(patience);
}

/* Like handover_wait_if_pending(), and also ends the thread that waited. */
void handover_finish(void);
