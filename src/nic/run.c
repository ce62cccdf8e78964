/* Locks and runs one engine, or all of them. See run.h. */
#include "nic/run.h"

#include "nic/fast_path.h"
#include "nic/fault/inject.h"
#include "os/handover.h"

enum {
	MAX_RUNS = 2, /* on one thread in a row, before the rest is left to the progress thread */
	MAX_REFUSED_POLLS = 64, /* after this many, the lock's holder is probably preempted */
};

static void lock_engine(struct nic_engine *engine)
{
	engine->waiters++;
	lock_acquire(&engine->lock);
	engine->waiters--;
}

static ALWAYS_INLINE bool try_lock(struct nic_engine *engine)
{
	return likely(!engine->waiters) && lock_try_acquire(&engine->lock);
}

/* Returns whether it took the lock. If not, the holder or a waiter is to make the run. */
static bool request_run_or_lock(struct nic_engine *engine)
{
	engine->run_again = true;
	return try_lock(engine);
}

/* Returns whether another thread asked for a run while the lock was held. */
static ALWAYS_INLINE bool unlock_engine(struct nic_engine *engine)
{
	store_relaxed(&engine->refusals, 0);
	lock_release(&engine->lock);
	store_load_fence_after_lock();
	return unlikely(load_relaxed(&engine->run_again));
}

/* The first engine's lock keeps another engine from being added meanwhile. */
static void lock_all_but_first(struct nic *nic)
{
	for (unsigned i = 1; i < nic->engine_count; i++)
		lock_engine(nic->engines[i]);
}

void nic_lock_all(struct nic *nic)
{
	lock_engine(nic->engines[0]);
	lock_all_but_first(nic);
}

void nic_unlock_all(struct nic *nic)
{
	for (unsigned i = nic->engine_count; i--;)
		unlock_engine(nic->engines[i]);
}

static void defer_to_progress_thread(struct nic_engine *engine)
{
	if (!engine->is_unplugged)
		engine->link->ops->flush(engine->link, 0);
}

static void unlock_and_defer_run(struct nic_engine *engine)
{
	if (!unlock_engine(engine) || !try_lock(engine))
		return;
	defer_to_progress_thread(engine);
	unlock_engine(engine);
}

static void release_below(struct nic *nic, unsigned end, uint32_t already_held)
{
	while (end--)
		if (!(already_held & 1U << end))
			unlock_and_defer_run(nic->engines[end]);
}

void nic_unlock_all_and_defer_runs(struct nic *nic, uint32_t already_held)
{
	release_below(nic, nic->engine_count, already_held);
}

bool nic_try_lock_all(struct nic *nic, unsigned timeout_ms, uint32_t already_held)
{
	struct timespec pause = timespec_of(NS_PER_MS);

	for (unsigned i = 0; i < nic->engine_count; i++) {
		struct nic_engine *engine = nic->engines[i];
		bool is_locked = already_held & 1U << i;

		engine->waiters++;
		for (; !is_locked && !(is_locked = lock_try_acquire(&engine->lock)) && timeout_ms;
		     timeout_ms--)
			nanosleep(&pause, NULL);
		engine->waiters--;
		if (!is_locked) {
			release_below(nic, i, already_held);
			return false;
		}
	}
	return true;
}

uint32_t nic_interrupted_engines(const struct nic *nic)
{
	uint32_t held = 0;

	nic_for_each_engine(engine, nic)
		held |= (uint32_t)mutex_is_held_by_this_thread(&engine->lock.mutex)
		        << engine->index;
	return held;
}

static ALWAYS_INLINE bool needs_all_engines(const struct nic_engine *engine)
{
	const struct nic *nic = engine->nic;

	return unlikely(engine->has_siblings) &&
	       (load_relaxed(&nic->must_run_all) || nic_engines_share_state(nic) ||
	        nic_rules_have_changed(nic));
}

static bool run_all(struct nic *nic, enum nic_run_scope scope)
{
	bool worked = false;

	if (nic->must_run_all && atomic_exchange(&nic->must_run_all, false) && scope == RUN_SEND)
		scope = RUN_RECEIVE;
	nic_apply_fault_rules_on_all(nic);
	nic_for_each_engine(engine, nic)
		worked |= nic_engine_run(engine, scope);
	/* An engine may have written to the CQ of one that ran before it. */
	nic_for_each_engine(engine, nic)
		if (!list_is_empty(&engine->unpublished))
			nic_engine_run(engine, RUN_SEND);
	return worked;
}

void nic_make_requested_runs(struct nic *nic)
{
	bool is_requested = nic->must_run_all;

	nic_for_each_engine(engine, nic)
		is_requested |= engine->run_again;
	if (is_requested)
		run_all(nic, RUN_SEND);
}

/* Returns whether all the engines must run again. */
static bool unlock_after_running_all(struct nic *nic)
{
	nic_unlock_all(nic);
	faults_report(nic->faults);
	nic_for_each_engine(engine, nic)
		if (engine->run_again)
			nic->must_run_all = true;
	return nic->must_run_all;
}

bool nic_run_all_and_unlock(struct nic *nic, enum nic_run_scope scope)
{
	bool worked = false;

	for (unsigned runs = 0; runs < MAX_RUNS; runs++) {
		worked |= run_all(nic, scope);
		if (!unlock_after_running_all(nic) || !request_run_or_lock(nic->engines[0]))
			return worked;
		lock_all_but_first(nic);
	}
	nic_for_each_engine(engine, nic)
		defer_to_progress_thread(engine);
	nic_unlock_all(nic);
	return worked;
}

/* Trades the lock of one engine for those of all, and runs them. */
static NOINLINE bool switch_to_all(struct nic_engine *engine, enum nic_run_scope scope)
{
	struct nic *nic = engine->nic;
	struct nic_engine *first = nic->engines[0];

	/* In a signal handler, leave the work to the interrupted run, which sees `must_run_all`. */
	bool is_in_handler = nic_interrupted_engines(nic) != 1U << engine->index;

	nic->must_run_all = true;
	if (engine != first || is_in_handler)
		unlock_engine(engine);
	if (is_in_handler)
		return false;
	if (engine != first && scope == RUN_BACKGROUND)
		lock_engine(first);
	else if (engine != first && !request_run_or_lock(first))
		return false;
	lock_all_but_first(nic);
	return nic_run_all_and_unlock(nic, scope);
}

static bool run_and_unlock(struct nic_engine *engine, enum nic_run_scope scope)
{
	bool worked = false;

	for (unsigned runs = 0; runs < MAX_RUNS; runs++) {
		if (needs_all_engines(engine))
			return switch_to_all(engine, scope) || worked;
		worked |= nic_engine_run(engine, scope);
		if (needs_all_engines(engine))
			return switch_to_all(engine, scope) || worked;

		bool is_asked = unlock_engine(engine);

		faults_report(engine->faults);
		if (likely(!is_asked) || !request_run_or_lock(engine))
			return worked;
	}
	defer_to_progress_thread(engine);
	unlock_engine(engine);
	return worked;
}

bool nic_ring_send(struct hw_device *hw, struct hw_send_doorbell *doorbell)
{
	struct nic_qp *qp = (struct nic_qp *)doorbell;
	struct nic_engine *engine = qp->engine;

	if (unlikely(!try_lock(engine))) {
		nic_queue_doorbell(engine, &qp->doorbell);
		return true;
	}

	bool needs_run = !nic_fast_send(qp) || !engine->is_calm || engine->link->loopback_pending ||
	                 load_relaxed(&engine->link->yields_after_post);

	handover_mark_child_copy_stale();
	return unlock_engine(engine) || needs_run;
}

static void hint(struct nic_engine *engine, enum link_activity activity)
{
	engine->link->ops->hint_activity(engine->link, activity);
}

/* A CQ that engines share is fed by all of them, so a program that uses one engine uses all. */
static void hint_siblings(struct nic_engine *engine, enum link_activity activity)
{
	if (!engine->nic->has_shared_cq)
		return;
	nic_for_each_engine(sibling, engine->nic)
		if (sibling != engine)
			hint(sibling, activity);
}

static NOINLINE void run_for_poller(struct nic_engine *engine, enum nic_run_scope scope)
{
	if (!run_and_unlock(engine, scope))
		hint(engine, LINK_IDLE);
}

static NOINLINE void poll_with_run(struct nic_engine *engine, bool is_locked)
{
	hint(engine, LINK_POLLING);
	hint_siblings(engine, LINK_POLLING);
	if (is_locked || request_run_or_lock(engine))
		run_for_poller(engine, RUN_RECEIVE);
	else if (++engine->refusals > MAX_REFUSED_POLLS)
		hint(engine, LINK_STARVED);
}

/* Does what is left of a round, if the fast path can. The caller holds the lock, and drops it. */
static ALWAYS_INLINE void finish_poll(struct nic_engine *engine)
{
	handover_mark_child_copy_stale();
	if (unlikely(!nic_fast_finish(engine)))
		run_and_unlock(engine, RUN_SEND);
	else if (unlock_engine(engine))
		poll_with_run(engine, false);
}

void nic_poll(struct hw_device *hw, unsigned index)
{
	struct nic_engine *engine = nic_of(hw)->engines[index];
	bool is_locked = try_lock(engine);

	if (unlikely(!is_locked || !engine->is_calm)) {
		poll_with_run(engine, is_locked);
		return;
	}

	enum link_poll_result result = engine->link->ops->poll(engine->link, &engine->sink);

	if (result == LINK_DELIVERED)
		finish_poll(engine);
	else if (unlikely(result == LINK_NEEDS_RUN))
		run_for_poller(engine, RUN_TIMERS);
	else if (unlock_engine(engine))
		poll_with_run(engine, false);
	else if (unlikely(result == LINK_AWAITS_CPU))
		hint(engine, LINK_IDLE);
}

static bool progress_engine(struct nic_engine *engine, enum hw_progress_reason reason)
{
	bool worked = false;

	if (reason == HW_IN_BACKGROUND) {
		lock_engine(engine);
		return run_and_unlock(engine, RUN_BACKGROUND);
	}
	if (reason == HW_BEFORE_SLEEP) {
		handover_mark_child_copy_stale();
		hint(engine, LINK_SLEEPING);
		hint_siblings(engine, LINK_SLEEPING);
	}
	if (try_lock(engine) || request_run_or_lock(engine))
		worked =
			run_and_unlock(engine, reason == HW_AFTER_POST ? RUN_SEND : RUN_BACKGROUND);
	if (reason == HW_AFTER_POST && unlikely(load_acquire(&engine->link->yields_after_post)))
		hint(engine, LINK_POSTED);
	return worked;
}

bool nic_progress(struct hw_device *hw, uint32_t engines, enum hw_progress_reason reason)
{
	bool worked = false;

	nic_for_each_engine(engine, nic_of(hw))
		if (engines & 1U << engine->index)
			worked |= progress_engine(engine, reason);
	return worked;
}
