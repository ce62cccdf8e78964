/* The device's life, its lock, and the round of work that a borrowed thread does. */
#include "nic/device.h"

#include <errno.h>
#include <stdlib.h>

#include "nic/cq.h"
#include "nic/dispatch.h"
#include "nic/nic.h"
#include "nic/qp.h"
#include "nic/strike.h"
#include "util/dma.h"
#include "util/lock.h"

enum {
	MAX_ROUNDS = 4, /* in one hold of the lock: enough for a message to itself and back */
	MAX_TURNS = 2,  /* holds of the lock, before the rest is left to the progress thread */
	POLLS_PER_CLOCK = 16, /* reading the clock costs as much as the rest of an empty poll */
	PATIENT_POLLS = 64, /* after this many refusals, the lock's holder is probably preempted */
	QUIESCE_MS = 100,
};

static struct nic *nic_of(struct hw_device *hw)
{
	return container_of(hw, struct nic, hw);
}

static bool expire_timers(struct nic *nic, enum hw_occasion occasion)
{
	if (nic->timers.count == 0 || occasion == HW_AFTER_POST)
		return false;
	if (occasion == HW_WHILE_POLLING && ++nic->polls % POLLS_PER_CLOCK)
		return false;
	return timer_heap_expire(&nic->timers, nic_now_ns(nic));
}

/* A device that has halted leaves behind the completions of all that it had done. */
static void end_faulty_round(struct nic *nic)
{
	nic_follow_rules(nic);
	if (!nic->halted)
		return;
	list_for_each(node, &nic->all_qps)
		nic_qp_stop_sending(container_of(node, struct nic_qp, link));
}

/*
 * Responses leave before completions become visible, or a receiver that exits on seeing one would
 * fail its sender.
 */
static bool run_round(struct nic *nic, enum hw_occasion occasion)
{
	struct link *link = nic->link;
	bool worked = false;

	if (faults_are_on(nic->faults))
		nic_follow_rules(nic);
	nic_answer_bells(nic);
	/* A post only sends: looking at the peers' rings would cost it a cache miss. */
	if (occasion != HW_AFTER_POST || link->loopback_pending)
		worked = link->ops->receive(link, &nic->sink);
	worked |= expire_timers(nic, occasion);
	worked |= nic_send_responses(nic);
	worked |= nic_send_requests(nic);
	if (faults_are_on(nic->faults))
		end_faulty_round(nic);
	if (unlikely(link->has_unsent))
		link->network->push(link);
	nic_publish_completions(nic);
	nic_publish_events(nic);
	return worked;
}

static bool has_work(const struct nic *nic)
{
	return !list_is_empty(&nic->ready) || nic->link->loopback_pending;
}

static bool is_dead(struct nic *nic)
{
	return load_relaxed(&nic->hw.interrupts) & HW_INTERRUPT_DEAD;
}

static bool run(struct nic *nic, enum hw_occasion occasion)
{
	struct link *link = nic->link;
	unsigned rounds = 0;
	bool worked = false;

	if (load_relaxed(&nic->run_again)) {
		atomic_exchange(&nic->run_again, false);
		if (occasion == HW_AFTER_POST)
			occasion = HW_WHILE_POLLING;
	}
	if (is_dead(nic))
		return false;
	do
		worked |= run_round(nic, occasion);
	while (++rounds < MAX_ROUNDS && has_work(nic) && !nic->halted);

	if (unlikely(nic->halted)) {
		link->ops->flush(link, TIME_NEVER);
		link->ops->unplug(link);
		atomic_fetch_or(&nic->hw.interrupts,
		                nic->is_removed ? HW_LASTING_INTERRUPTS : HW_INTERRUPT_DEAD);
	} else if (has_work(nic) || nic_events_are_waiting(nic)) {
		link->ops->flush(link, 0);
	} else {
		link->ops->flush(link, timer_heap_next_ns(&nic->timers));
	}
	return worked;
}

static void enter(struct nic *nic)
{
	atomic_fetch_add(&nic->waiters, 1);
	pthread_mutex_lock(&nic->lock);
	atomic_fetch_sub(&nic->waiters, 1);
}

static bool try_lock(struct nic *nic)
{
	return !nic->waiters && pthread_mutex_trylock(&nic->lock) == 0;
}

/* On failure, whoever has the lock or waits for it will see the flag after unlocking. */
static bool try_enter(struct nic *nic)
{
	if (try_lock(nic))
		return true;
	nic->run_again = true;
	return try_lock(nic);
}

/* Returns whether someone was turned away meanwhile. */
static bool leave(struct nic *nic)
{
	store_relaxed(&nic->refusals, 0);
	pthread_mutex_unlock(&nic->lock);
	store_load_fence_after_lock();
	return load_relaxed(&nic->run_again);
}

/* Called with the lock held. Runs for those who were turned away too, but not for ever. */
static bool run_and_leave(struct nic *nic, enum hw_occasion occasion)
{
	bool worked = false;

	for (unsigned turn = 0; turn < MAX_TURNS; turn++) {
		worked |= run(nic, occasion);
		if (!leave(nic) || !try_enter(nic))
			return worked;
	}
	if (!is_dead(nic))
		nic->link->ops->flush(nic->link, 0);
	leave(nic);
	return worked;
}

static bool progress(struct hw_device *hw, enum hw_occasion occasion)
{
	struct nic *nic = nic_of(hw);
	struct link *link = nic->link;

	if (occasion == HW_IN_BACKGROUND) {
		enter(nic);
		return run_and_leave(nic, occasion);
	}
	if (occasion != HW_AFTER_POST)
		link->ops->attend(link,
		                  occasion == HW_WHILE_POLLING ? LINK_POLLING : LINK_SLEEPING);
	if (!try_enter(nic)) {
		if (occasion == HW_WHILE_POLLING && ++nic->refusals > PATIENT_POLLS)
			link->ops->attend(link, LINK_STARVED);
		return false;
	}

	bool worked = run_and_leave(nic, occasion);

	if (!worked && occasion == HW_WHILE_POLLING)
		link->ops->attend(link, LINK_IDLE);
	if (unlikely(load_acquire(&link->shares_cpu)) && occasion == HW_AFTER_POST)
		link->ops->attend(link, LINK_POSTED);
	return worked;
}

static int command(struct hw_device *hw, struct hw_command *request)
{
	struct nic *nic = nic_of(hw);

	enter(nic);
	/* No bell may stay on the stack while its object is destroyed. */
	nic_answer_bells(nic);

	int error = nic->halted ? EIO : nic_execute(nic, request);

	run_and_leave(nic, HW_AFTER_POST);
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
	nic->sink = (struct link_sink){ .deliver = nic_deliver,
		                        .writable = nic_resume_path,
		                        .departed = nic_gsi_on_departure,
		                        .admit = nic_admit };
	nic->spec = spec;
	nic->link = link;
	nic->faults = faults;
	if (link->network && link->network->keeps_secrets)
		nic_keys_scramble(&nic->keys);
	lock_init(&nic->lock);
	list_init(&nic->ready);
	list_init(&nic->answering);
	list_init(&nic->unpublished);
	for (size_t i = 0; i < HW_EQ_COUNT; i++)
		list_init(&nic->eqs[i].waiting);
	list_init(&nic->all_qps);
	list_init(&nic->stalled);
	nic_port_init(nic);
	nic_notifier_init(&nic->gsi.notifier, GSI_QPN, 0);
	nic->rule_timer.expire = nic_on_rule_timer;
	nic->rules_revision = faults->revision - 1;
	nic->random = faults->options.seed ^ spec->guid;
	nic_follow_rules(nic);
	/* What the port was like before anyone could look is no event. */
	nic_notifier_cancel(&nic->port.notifier);
	return &nic->hw;
}

void nic_destroy(struct hw_device *hw)
{
	struct nic *nic = nic_of(hw);

	nic_port_send_held(nic);
	id_table_destroy(&nic->qps, free);
	id_table_destroy(&nic->cqs, free);
	id_table_destroy(&nic->srqs, free);
	id_pool_destroy(&nic->qpns);
	id_pool_destroy(&nic->cq_ids);
	id_pool_destroy(&nic->srq_ids);
	nic_port_destroy(nic);
	nic_keys_destroy(&nic->keys);
	nic_multicast_destroy(&nic->groups);
	timer_heap_destroy(&nic->timers);
	free(nic);
}

void nic_quiesce(struct hw_device *hw)
{
	struct nic *nic = nic_of(hw);
	struct timespec pause = timespec_of(NS_PER_MS);

	/* Bounded, since exit() may come from a signal handler that interrupted the lock's holder.
	 */
	atomic_fetch_add(&nic->waiters, 1);
	for (unsigned ms = 0; ms < QUIESCE_MS; ms++) {
		if (pthread_mutex_trylock(&nic->lock) == 0) {
			atomic_fetch_sub(&nic->waiters, 1);
			run(nic, HW_AFTER_POST);
			nic_port_send_held(nic);
			run_and_leave(nic, HW_AFTER_POST);
			return;
		}
		nanosleep(&pause, NULL);
	}
	atomic_fetch_sub(&nic->waiters, 1);
}
