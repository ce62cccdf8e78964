/* Creates an engine, and makes its runs. See engine.h. */
#include "nic/engine.h"

#include <assert.h>
#include <stdlib.h>

#include "nic/cq.h"
#include "nic/direct.h"
#include "nic/dispatch.h"
#include "nic/fault/inject.h"
#include "os/handover.h"

enum {
	MAX_ROUNDS = 4,      /* in one run: enough for a message to itself and back */
	RUNS_PER_CLOCK = 16, /* a poller's runs, for each that reads the clock */
};

struct nic_engine *nic_engine_create(struct nic *nic, unsigned index, struct link *link)
{
	struct nic_engine *engine = calloc(1, sizeof(*engine));

	if (!engine || timer_heap_reserve(&engine->timers, NIC_OWN_TIMERS)) {
		free(engine);
		return NULL;
	}
	ranked_lock_init(&engine->lock, RANK_FIRST_ENGINE + index);
	engine->sink = (struct link_sink){ .deliver = nic_deliver,
		                           .writable = nic_resume_path,
		                           .connected = nic_direct_on_connected,
		                           .departed = nic_gsi_on_peer_exit,
		                           .admit = nic_admit };
	engine->link = link;
	engine->nic = nic;
	engine->index = index;
	engine->spec = nic->spec;
	engine->faults = nic->faults;
	engine->keys = &nic->keys;
	engine->random = (nic->faults->options.seed ^ nic->spec->guid) + index;
	list_init(&engine->ready);
	list_init(&engine->answering);
	list_init(&engine->unpublished);
	for (size_t i = 0; i < HW_EQ_COUNT; i++)
		list_init(&engine->events[i]);
	list_init(&engine->all_qps);
	list_init(&engine->stalled);
	list_init(&engine->late_pieces);
	nic_port_init(engine);
	nic_notifier_init(&engine->gsi.notifier, GSI_QPN, 0);
	pin_user_add(&engine->pin_user, NULL);
	return engine;
}

static void free_qp(void *entry)
{
	struct nic_qp *qp = entry;

	nic_drop_delayed_cqes(&qp->send_cq);
	nic_drop_delayed_cqes(&qp->recv_cq);
	free(qp);
}

void nic_engine_destroy(struct nic_engine *engine)
{
	nic_port_send_held(engine);
	id_table_destroy(&engine->qps, free_qp);
	id_pool_destroy(&engine->qpns);
	nic_port_destroy(engine);
	pin_user_remove(&engine->pin_user);
	nic_multicast_destroy(&engine->groups);
	timer_heap_destroy(&engine->timers);
	free(engine);
}

static bool expire_timers(struct nic_engine *engine, enum nic_run_scope scope)
{
	if (scope == RUN_SEND ||
	    (scope == RUN_RECEIVE && ++engine->runs_by_pollers % RUNS_PER_CLOCK))
		return false;
	return engine->timers.count && timer_heap_expire(&engine->timers, nic_now_ns(engine));
}

/*
 * Applies the rules that fired in this round. If one has halted the device, each requester is
 * stopped, which writes the CQEs of the work that it had finished.
 */
static NOINLINE void end_faulty_round(struct nic_engine *engine)
{
	nic_apply_fault_rules(engine);
	if (!engine->halted)
		return;
	list_for_each(node, &engine->all_qps)
		nic_qp_stop_sending(container_of(node, struct nic_qp, link));
}

/*
 * Responses are sent before completions become visible. Otherwise a receiver that exits as soon as
 * it sees a completion would leave its sender without an ACK.
 */
static ALWAYS_INLINE bool run_round(struct nic_engine *engine, enum nic_run_scope scope)
{
	struct link *link = engine->link;
	bool worked = false;

	if (unlikely(link->needs_full_poll) && scope == RUN_SEND)
		scope = RUN_RECEIVE;
	link->needs_full_poll = false;
	link->is_run_by_program = scope != RUN_BACKGROUND;
	if (faults_are_on(engine->faults))
		nic_apply_fault_rules(engine);
	if (unlikely(load_relaxed(&engine->pending_doorbells)))
		nic_process_doorbells(engine);
	if (scope != RUN_SEND || link->loopback_pending)
		worked = link->ops->receive(link, &engine->sink);
	worked |= expire_timers(engine, scope);
	worked |= nic_send_responses(engine);
	if (!list_is_empty(&engine->ready))
		worked |= nic_send_requests(engine);
	if (faults_are_on(engine->faults))
		end_faulty_round(engine);
	if (unlikely(link->has_unsent))
		link->network->push(link);
	nic_publish_completions(engine);
	if (unlikely(nic_events_are_waiting(engine)))
		nic_publish_events(engine);
	return worked;
}

static bool has_work(const struct nic_engine *engine)
{
	return !list_is_empty(&engine->ready) || engine->link->loopback_pending;
}

/* The device is dead once its last engine has stopped touching memory. */
static COLD void unplug(struct nic_engine *engine)
{
	struct nic *nic = engine->nic;

	engine->link->ops->flush(engine->link, TIME_NEVER);
	engine->link->ops->unplug(engine->link);
	engine->is_unplugged = true;
	engine->is_calm = false;
	/*
	 * This engine may have written to the CQ of one that has stopped, so publish for them all.
	 * When a CQ is shared, the running engine holds every engine's lock.
	 */
	if (nic->has_shared_cq)
		nic_for_each_engine(sibling, nic)
			nic_publish_completions(sibling);
	if (++nic->unplugged_engines < nic->engine_count)
		nic_run_all_soon(engine);
	else
		atomic_fetch_or(&nic->hw.interrupts,
		                HW_INTERRUPT_DEAD | (nic->is_removed ? HW_INTERRUPT_REMOVED : 0));
}

static void finish_run(struct nic_engine *engine)
{
	bool is_busy = has_work(engine) || nic_events_are_waiting(engine);

	engine->is_calm = !is_busy && !faults_are_on(engine->faults) &&
	                  !(engine->has_siblings && nic_engines_share_state(engine->nic));
	engine->link->ops->flush(engine->link, is_busy ? 0 : timer_heap_next_ns(&engine->timers));
}

bool nic_engine_run(struct nic_engine *engine, enum nic_run_scope scope)
{
	unsigned rounds = 0;
	bool worked = false;

	assert(lock_is_held(&engine->lock));
	if (unlikely(load_relaxed(&engine->run_again))) {
		/* Unlike a store, an exchange shows this thread what the flag's setter wrote. */
		atomic_exchange(&engine->run_again, false);
		if (scope == RUN_SEND)
			scope = RUN_RECEIVE;
	}
	if (unlikely(engine->is_unplugged))
		return false;
	do
		worked |= run_round(engine, scope);
	while (unlikely(has_work(engine)) && ++rounds < MAX_ROUNDS && !engine->halted);

	/* A forked child's copy of the device is now out of date; see os/handover.h. */
	if (worked || scope != RUN_BACKGROUND)
		handover_mark_child_copy_stale();
	if (unlikely(engine->halted))
		unplug(engine);
	else
		finish_run(engine);
	return worked;
}
