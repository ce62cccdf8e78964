/* The device's main loop. See round.h. */
#include "nic/round.h"

#include <assert.h>

#include "nic/cq.h"
#include "nic/dispatch.h"
#include "nic/fault/inject.h"
#include "util/lock.h"

enum {
	POLLS_PER_CLOCK = 16 /* reading the clock costs as much as the rest of an empty poll */
};

void nic_rounds_init(struct nic *nic, const struct device_spec *spec, struct link *link,
                     struct faults *faults)
{
	nic->sink = (struct link_sink){ .deliver = nic_deliver,
		                        .writable = nic_resume_path,
		                        .departed = nic_gsi_on_peer_exit,
		                        .admit = nic_admit };
	nic->spec = spec;
	nic->link = link;
	nic->faults = faults;
	ranked_lock_init(&nic->lock, RANK_NIC);
	pin_user_add(&nic->pin_user, NULL);
	nic->keys.engine = &nic->pin_user;
	list_init(&nic->ready);
	list_init(&nic->answering);
	list_init(&nic->unpublished);
	for (size_t i = 0; i < HW_EQ_COUNT; i++)
		list_init(&nic->eqs[i].waiting);
}

static bool expire_timers(struct nic *nic, enum hw_progress_reason reason)
{
	if (nic->timers.count == 0 || reason == HW_AFTER_POST)
		return false;
	if (reason == HW_WHILE_POLLING && ++nic->polls % POLLS_PER_CLOCK)
		return false;
	return timer_heap_expire(&nic->timers, nic_now_ns(nic));
}

/* A device that a fault has halted still writes the CQEs of the work that it had finished. */
static void end_faulty_round(struct nic *nic)
{
	nic_follow_rules(nic);
	if (!nic->halted)
		return;
	list_for_each(node, &nic->all_qps)
		nic_qp_stop_sending(container_of(node, struct nic_qp, link));
}

/*
 * Responses are sent before completions become visible. Otherwise a receiver that exits as soon as
 * it sees a completion would leave its sender without an ACK.
 */
bool nic_run_round(struct nic *nic, enum hw_progress_reason reason)
{
	struct link *link = nic->link;
	bool worked = false;

	assert(lock_is_held(&nic->lock));
	if (link->needs_full_poll && reason == HW_AFTER_POST)
		reason = HW_WHILE_POLLING;
	link->needs_full_poll = false;
	link->is_run_by_program = reason == HW_AFTER_POST || reason == HW_WHILE_POLLING;
	if (faults_are_on(nic->faults))
		nic_follow_rules(nic);
	nic_process_doorbells(nic);
	/* A post only sends: looking at the peers' rings would cost it a cache miss. */
	if (reason != HW_AFTER_POST || link->loopback_pending)
		worked = link->ops->receive(link, &nic->sink);
	worked |= expire_timers(nic, reason);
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
