/*
 * The library's one pthread_atfork() handler, which runs each module's steps in lock order.
 *
 * The devices stay with the parent, and the child sets its copy of them aside. If the parent then
 * exits without using them, as a daemon's parent does, the child takes them over. That is called a
 * handover; see handover.h.
 */
#include "os/fork.h"

#include <errno.h>

#include "os/handover.h"
#include "util/lock.h"

static struct fork_handlers steps[FORK_STEPS];
static atomic_uint generation;
static int cancel_state; /* of the thread that forks */

void fork_register(enum fork_step step, struct fork_handlers handlers)
{
	steps[step] = handlers;
}

unsigned fork_generation(void)
{
	return generation;
}

#define RUN_LAST_TO_FIRST(handler)               \
	for (int step = FORK_STEPS; step-- > 0;) \
		if (steps[step].handler)         \
	steps[step].handler()

static bool is_any_in_use(void)
{
	for (int step = 0; step < FORK_STEPS; step++)
		if (steps[step].is_in_use && steps[step].is_in_use())
			return true;
	return false;
}

static void before_fork(void)
{
	int saved_errno = errno;

	cancel_state = lock_uncancellably(&handover_lock);
	handover_before_fork(is_any_in_use());
	for (int step = 0; step < FORK_STEPS; step++)
		if (steps[step].before)
			steps[step].before();
	errno = saved_errno;
}

/*
 * Inside daemon(), handover_in_parent() gives the devices to the child and returns true. They then
 * stay paused and locked here, until this process ends.
 */
static void after_fork_in_parent(void)
{
	int saved_errno = errno;

	if (handover_in_parent())
		return;
	RUN_LAST_TO_FIRST(in_parent);
	unlock_and_restore(&handover_lock, cancel_state);
	errno = saved_errno;
}

static void after_fork_in_child(void)
{
	int saved_errno = errno;
	bool parent_awaited_handover = handover_is_awaited;

	handover_in_child();
	RUN_LAST_TO_FIRST(in_child);
	/* In a double fork, the middle process has set the first one's state aside already. */
	if (!parent_awaited_handover) {
		generation++;
		RUN_LAST_TO_FIRST(set_aside_parent_state);
	}
	handover_start_waiter();
	unlock_and_restore(&handover_lock, cancel_state);
	errno = saved_errno;
}

void fork_claim(void)
{
	RUN_LAST_TO_FIRST(claim);
}

void fork_take_over(void)
{
	generation--;
	RUN_LAST_TO_FIRST(take_over);
}

__attribute__((constructor)) static void install_handler(void)
{
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
