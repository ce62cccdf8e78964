/*
 * Creates and destroys the device, and runs it under its lock. The device has no thread of its own:
 * it runs on whichever thread posts, polls or issues a command, or on the progress thread.
 *
 * When posts contend for the lock, some QPs are lent to annexes, which have locks of their own (see
 * annex.h).
 */
#include "nic/device.h"

#include <errno.h>
#include <stdlib.h>

#include "nic/annex.h"
#include "nic/direct.h"
#include "nic/fault/inject.h"
#include "nic/nic.h"
#include "nic/round.h"
#include "os/handover.h"
#include "pin/dma.h"
#include "util/barrier.h"
#include "util/lock.h"

enum {
	MAX_ROUNDS = 4, /* in one hold of the lock: enough for a message to itself and back */
	MAX_TURNS = 2,  /* holds of the lock, before the rest is left to the progress thread */
	MAX_REFUSED_POLLS =
		64,         /* after this many refusals, the lock's holder is probably preempted */
	CROWDED_POSTS = 16, /* after this many posts find the lock taken, try an annex */
	QUIESCE_MS = 100,
	TIMEOUT_MS = 250,
	/* Stored in `refusals`, so that signal handlers wait for a stuck holder only once. */
	HOLDER_IS_STUCK = 1 << 30,
};

static struct nic *nic_of(struct hw_device *hw)
{
	return container_of(hw, struct nic, hw);
}

static bool is_dead(struct nic *nic)
{
	return load_relaxed(&nic->hw.interrupts) & HW_INTERRUPT_DEAD;
}

static bool run(struct nic *nic, enum hw_progress_reason reason)
{
	struct link *link = nic->link;
	unsigned rounds = 0;
	bool worked = false;

	if (load_relaxed(&nic->run_again)) {
		atomic_exchange(&nic->run_again, false);
		if (reason == HW_AFTER_POST)
			reason = HW_WHILE_POLLING;
	}
	if (is_dead(nic))
		return false;
	do
		worked |= nic_run_round(nic, reason);
	while (++rounds < MAX_ROUNDS && nic_has_work(nic) && !nic->halted);

	/* A forked child's copy of the device is now out of date; see os/handover.h. */
	if (worked || reason != HW_IN_BACKGROUND)
		handover_note_use();
	if (unlikely(nic->halted)) {
		link->ops->flush(link, TIME_NEVER);
		link->ops->unplug(link);
		atomic_fetch_or(&nic->hw.interrupts,
		                nic->is_removed ? HW_STICKY_INTERRUPTS : HW_INTERRUPT_DEAD);
	} else if (nic_has_work(nic) || nic_events_are_waiting(nic)) {
		link->ops->flush(link, 0);
	} else {
		link->ops->flush(link, timer_heap_next_ns(&nic->timers));
	}
	return worked;
}

static void lock_device(struct nic *nic)
{
	atomic_fetch_add(&nic->waiters, 1);
	lock_acquire(&nic->lock);
	atomic_fetch_sub(&nic->waiters, 1);
}

static bool try_lock(struct nic *nic)
{
	return !nic->waiters && lock_try_acquire(&nic->lock);
}

/* If the lock is taken, sets run_again. The holder, or a waiter, sees that flag after unlocking. */
static bool try_lock_or_request_run(struct nic *nic)
{
	if (try_lock(nic))
		return true;
	nic->run_again = true;
	return try_lock(nic);
}

/* Returns whether another thread asked for a run while the lock was held. */
static bool unlock_device(struct nic *nic)
{
	store_relaxed(&nic->refusals, 0);
	lock_release(&nic->lock);
	store_load_fence_after_lock();
	faults_report(nic->faults);
	return load_relaxed(&nic->run_again);
}

/*
 * The caller holds the lock. Runs the device again, a bounded number of times, for threads that
 * found the lock taken.
 */
static bool run_and_unlock(struct nic *nic, enum hw_progress_reason reason)
{
	bool worked = false;

	for (unsigned turn = 0; turn < MAX_TURNS; turn++) {
		worked |= run(nic, reason);
		if (!unlock_device(nic) || !try_lock_or_request_run(nic))
			return worked;
	}
	if (!is_dead(nic))
		nic->link->ops->flush(nic->link, 0);
	unlock_device(nic);
	return worked;
}

static bool progress(struct hw_device *hw, enum hw_progress_reason reason)
{
	struct nic *nic = nic_of(hw);
	struct link *link = nic->link;

	if (reason == HW_IN_BACKGROUND) {
		lock_device(nic);
		return run_and_unlock(nic, reason);
	}
	link->ops->hint_activity(link, reason == HW_WHILE_POLLING ? LINK_POLLING : LINK_SLEEPING);
	if (!try_lock_or_request_run(nic)) {
		if (reason == HW_WHILE_POLLING && ++nic->refusals > MAX_REFUSED_POLLS)
			link->ops->hint_activity(link, LINK_STARVED);
		return false;
	}

	bool worked = run_and_unlock(nic, reason);

	if (!worked && reason == HW_WHILE_POLLING)
		link->ops->hint_activity(link, LINK_IDLE);
	return worked;
}

static void try_annex(struct nic *nic, uint32_t qpn)
{
	if (!try_lock(nic))
		return;
	store_relaxed(&nic->crowded_posts, 0);
	nic_annex_lend(nic, qpn);
	run_and_unlock(nic, HW_AFTER_POST);
}

static void after_post(struct hw_device *hw, uint32_t qpn)
{
	struct nic *nic = nic_of(hw);

	if (nic_annex_serve(nic, qpn))
		return;
	if (!try_lock_or_request_run(nic)) {
		nic->crowded_posts++;
		return;
	}
	run_and_unlock(nic, HW_AFTER_POST);
	if (unlikely(load_relaxed(&nic->crowded_posts) >= CROWDED_POSTS))
		try_annex(nic, qpn);
	if (unlikely(load_acquire(&nic->link->shares_cpu)))
		nic->link->ops->hint_activity(nic->link, LINK_POSTED);
}

/*
 * Also recalls every annex without waiting, because a run that had to recall one would block on its
 * lock.
 */
static bool try_lock_all(struct nic *nic)
{
	if (!lock_try_acquire(&nic->lock))
		return false;
	if (nic_annex_try_recall_all(nic))
		return true;
	lock_release(&nic->lock);
	return false;
}

/*
 * Gives up after the timeout, because the signal may have interrupted the holder of the device's
 * lock or of an annex's.
 */
static bool lock_from_signal_handler(struct nic *nic, unsigned timeout_ms)
{
	struct timespec pause = timespec_of(NS_PER_MS);
	bool is_locked = false;

	atomic_fetch_add(&nic->waiters, 1);
	for (unsigned ms = 0; ms < timeout_ms && !(is_locked = try_lock_all(nic)); ms++)
		nanosleep(&pause, NULL);
	atomic_fetch_sub(&nic->waiters, 1);
	return is_locked;
}

static int revoke_key(struct nic *nic, struct hw_command *request)
{
	if (mutex_is_held_by_this_thread(&nic->lock.mutex)) {
		nic_direct_revoke_key(nic, request->id);
		return EDEADLK;
	}
	if (!lock_from_signal_handler(nic, nic->refusals >= HOLDER_IS_STUCK ? 1 : TIMEOUT_MS)) {
		nic->refusals = HOLDER_IS_STUCK;
		return EDEADLK;
	}

	int error = nic->halted ? EIO : nic_execute(nic, request);

	run_and_unlock(nic, HW_AFTER_POST);
	return error;
}

static int command(struct hw_device *hw, struct hw_command *request)
{
	struct nic *nic = nic_of(hw);

	if (request->opcode == HW_REVOKE_MR)
		return revoke_key(nic, request);
	handover_note_use();
	lock_device(nic);
	nic_annex_recall_all(nic);
	/*
	 * Handle pending doorbells first, because the command may destroy an object that is on
	 * their stack.
	 */
	nic_process_doorbells(nic);

	int error = nic->halted ? EIO : nic_execute(nic, request);

	run_and_unlock(nic, HW_AFTER_POST);
	return error;
}

struct hw_device *nic_create(const struct device_spec *spec, struct link *link,
                             struct faults *faults)
{
	struct nic *nic = calloc(1, sizeof(*nic));

	if (!nic || timer_heap_reserve(&nic->timers, NIC_OWN_TIMERS)) {
		free(nic);
		return NULL;
	}
	dma_init();
	nic->hw.doorbell = nic_doorbell;
	nic->hw.command = command;
	nic->hw.progress = progress;
	nic->hw.after_post = after_post;
	nic_rounds_init(nic, spec, link, faults);
	if (link->network && link->network->needs_random_ids)
		nic_keys_randomize(&nic->keys);
	list_init(&nic->annexes.busy);
	list_init(&nic->annexes.spare);
	list_init(&nic->all_qps);
	list_init(&nic->stalled);
	list_init(&nic->late_pieces);
	nic_port_init(nic);
	nic_notifier_init(&nic->gsi.notifier, GSI_QPN, 0);
	nic->rule_timer.expire = nic_on_rule_timer;
	nic->rules_revision = faults->revision - 1;
	nic->random = faults->options.seed ^ spec->guid;
	nic_follow_rules(nic);
	/* The port's initial state raises no event. */
	nic_notifier_cancel(&nic->port.notifier);
	return &nic->hw;
}

void nic_destroy(struct hw_device *hw)
{
	struct nic *nic = nic_of(hw);

	nic_annexes_destroy(nic);
	nic_port_send_held(nic);
	id_table_destroy(&nic->qps, free);
	id_table_destroy(&nic->cqs, free);
	id_table_destroy(&nic->srqs, free);
	id_pool_destroy(&nic->qpns);
	id_pool_destroy(&nic->cq_ids);
	id_pool_destroy(&nic->srq_ids);
	nic_port_destroy(nic);
	nic_keys_destroy(&nic->keys);
	pin_user_remove(&nic->pin_user);
	nic_multicast_destroy(&nic->groups);
	timer_heap_destroy(&nic->timers);
	free(nic);
}

/* Takes the lock as a signal handler must, because a handler may have called exit(). */
void nic_quiesce(struct hw_device *hw)
{
	struct nic *nic = nic_of(hw);

	if (!lock_from_signal_handler(nic, QUIESCE_MS))
		return;
	run(nic, HW_AFTER_POST);
	nic_port_send_held(nic);
	run_and_unlock(nic, HW_AFTER_POST);
}

bool nic_pause(struct hw_device *hw)
{
	return lock_from_signal_handler(nic_of(hw), TIMEOUT_MS);
}

void nic_resume(struct hw_device *hw, bool is_in_child)
{
	struct nic *nic = nic_of(hw);

	if (!is_in_child) {
		unlock_device(nic);
		return;
	}
	/* The parent's other threads do not exist here, and the parent reports its own firings. */
	nic->waiters = 0;
	store_relaxed(&nic->refusals, 0);
	lock_release(&nic->lock);
}
