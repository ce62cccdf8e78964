/*
 * Lends QPs to annexes, runs them there, and recalls them. See annex.h.
 *
 * An annex is a small device with its own lock, which runs QPs that talk only to each other.
 */
#include "nic/annex.h"

#include <stdlib.h>

#include "link/loop.h"
#include "nic/circle.h"
#include "nic/round.h"
#include "util/barrier.h"

enum {
	MAX_ANNEXES = 256,
	BYTES_PER_POST = 4 << 20, /* the main device sends the rest of a longer message */
};

/* An annex lives as long as the device, so a thread may still lock it after its QP was recalled. */
struct nic_annex {
	struct nic nic;
	struct nic *home;
	struct faults no_faults;
	/* The device's lock guards these. */
	struct list link; /* on the list of busy or of spare annexes */
	struct nic_circle circle;
};

static struct nic_annex *annex_at(struct list *node)
{
	return container_of(node, struct nic_annex, link);
}

static struct nic_annex *annex_of(struct nic *nic, uint32_t qpn)
{
	return id_table_find(&nic->annexes.by_qp, qpn >> HW_SUBTYPE_BITS);
}

static void destroy(struct nic_annex *annex)
{
	pin_user_remove(&annex->nic.pin_user);
	if (annex->nic.link)
		loop_link_destroy(annex->nic.link);
	timer_heap_destroy(&annex->nic.timers);
	id_table_destroy(&annex->nic.qps, NULL);
	faults_destroy(&annex->no_faults);
	free(annex);
}

static void add_spare(struct nic *nic)
{
	struct nic_annex *annex = calloc(1, sizeof(*annex));

	if (!annex)
		return;
	faults_init(&annex->no_faults,
	            &(struct fault_options){ .time_scale = nic->faults->options.time_scale },
	            &(struct fault_hooks){ 0 });
	nic_rounds_init(&annex->nic, nic->spec, loop_link_create(nic->link), &annex->no_faults);
	if (!annex->nic.link ||
	    timer_heap_reserve(&annex->nic.timers, CIRCLE_MAX_QPS * NIC_TIMERS_PER_QP)) {
		destroy(annex);
		return;
	}
	annex->nic.as_annex = annex;
	annex->nic.lock.rank = RANK_ANNEX;
	annex->home = nic;
	list_init(&annex->link);
	list_append(&nic->annexes.spare, &annex->link);
	nic->annexes.count++;
}

void nic_annexes_destroy(struct nic *nic)
{
	nic_annex_recall_all(nic);
	while (!list_is_empty(&nic->annexes.spare))
		destroy(annex_at(list_pop(&nic->annexes.spare)));
	id_table_destroy(&nic->annexes.by_qp, NULL);
}

/*
 * Moves a QP and its retry timer, under both locks. A QP that has met no fault has no other timer
 * running.
 */
static void hand_over(struct nic_qp *qp, struct nic *to)
{
	struct timer *timer = &qp->requester.retry_timer;

	if (timer_is_running(timer)) {
		timer_stop(&qp->nic->timers, timer);
		timer_start(&to->timers, timer, timer->due_ns);
	}
	qp->nic = qp->send_cq.cq->nic = qp->recv_cq.cq->nic = to;
}

static void forget_circle(struct id_table *table, const struct nic_circle *circle)
{
	for (unsigned i = 0; i < circle->count; i++)
		if (id_table_find(table, circle->qps[i]->qpn >> HW_SUBTYPE_BITS))
			id_table_remove(table, circle->qps[i]->qpn >> HW_SUBTYPE_BITS);
}

/*
 * Reschedules the QP on the main device, so that it resumes unfinished sends and fetches new WQEs.
 */
static void bring_home(struct nic_qp *qp, struct nic *home)
{
	list_remove(&qp->turn);
	list_remove(&qp->answering);
	hand_over(qp, home);
	nic_requester_fetch(qp);
}

void nic_annex_recall(struct nic_annex *annex)
{
	struct nic *home = annex->home;

	/*
	 * Unpublish the QPs first, so that no new thread competes for the lock. Pairs with
	 * nic_annex_will_fetch().
	 */
	forget_circle(&home->annexes.by_qp, &annex->circle);
	store_load_fence();
	lock_acquire(&annex->nic.lock);
	forget_circle(&annex->nic.qps, &annex->circle);
	for (unsigned i = 0; i < annex->circle.count; i++)
		bring_home(annex->circle.qps[i], home);
	for (size_t i = 0; i < HW_EQ_COUNT; i++)
		while (!list_is_empty(&annex->nic.eqs[i].waiting))
			list_append(&home->eqs[i].waiting, list_pop(&annex->nic.eqs[i].waiting));
	lock_release(&annex->nic.lock);
	list_remove(&annex->link);
	list_append(&home->annexes.spare, &annex->link);
}

void nic_annex_recall_all(struct nic *nic)
{
	while (!list_is_empty(&nic->annexes.busy))
		nic_annex_recall(annex_at(nic->annexes.busy.next));
}

bool nic_annex_try_recall_all(struct nic *nic)
{
	list_for_each_safe(node, &nic->annexes.busy) {
		struct nic_annex *annex = annex_at(node);

		forget_circle(&nic->annexes.by_qp, &annex->circle);
		if (!lock_try_acquire(&annex->nic.lock))
			continue;
		lock_release(&annex->nic.lock);
		nic_annex_recall(annex);
	}
	return list_is_empty(&nic->annexes.busy);
}

/* Returns 0 or ENOMEM. */
static int move_in(struct nic_annex *annex)
{
	int error = 0;

	lock_acquire(&annex->nic.lock);
	annex->nic.keys = annex->home->keys;
	annex->nic.keys.engine = &annex->nic.pin_user;
	for (unsigned i = 0; i < annex->circle.count; i++) {
		struct nic_qp *qp = annex->circle.qps[i];
		uint32_t id = qp->qpn >> HW_SUBTYPE_BITS;

		hand_over(qp, &annex->nic);
		if (!error)
			error = id_table_insert(&annex->nic.qps, id, qp);
		if (!error)
			error = id_table_insert(&annex->home->annexes.by_qp, id, annex);
	}
	lock_release(&annex->nic.lock);
	return error;
}

bool nic_annex_lend(struct nic *nic, uint32_t qpn)
{
	struct nic_qp *qp = nic_find_qp(nic, qpn);
	struct nic_circle circle;

	if (!qp || faults_are_on(nic->faults) || !nic_keys_can_be_shared(&nic->keys) ||
	    !nic_circle_find(nic, qp, &circle))
		return false;
	if (list_is_empty(&nic->annexes.spare) && nic->annexes.count < MAX_ANNEXES)
		add_spare(nic);
	if (list_is_empty(&nic->annexes.spare))
		return false;

	struct nic_annex *annex = annex_at(list_pop(&nic->annexes.spare));

	annex->circle = circle;
	list_append(&nic->annexes.busy, &annex->link);
	if (move_in(annex) == 0)
		return true;
	nic_annex_recall(annex);
	return false;
}

bool nic_annex_will_fetch(struct nic *nic, uint32_t qpn)
{
	if (likely(!annex_of(nic, qpn)))
		return false;
	/* If the QP is still lent after this, a recall will see the doorbell's store. */
	store_load_fence();
	return annex_of(nic, qpn);
}

/* Returns whether the QP's circle is at rest again. */
static bool run(struct nic_annex *annex, struct nic_qp *qp)
{
	struct nic *nic = &annex->nic;

	/*
	 * Fetch before checking for faults: a WQE with a fault tag was written after faults were
	 * turned on.
	 */
	nic_requester_fetch(qp);
	if (faults_are_on(annex->home->faults))
		return false;
	loop_link_allow(nic->link, BYTES_PER_POST);
	while (nic_has_work(nic))
		nic_run_round(nic, HW_AFTER_POST);
	return nic_qp_has_sent_all(qp) && !nic_events_are_waiting(nic);
}

bool nic_annex_serve(struct nic *nic, uint32_t qpn)
{
	struct nic_annex *annex = annex_of(nic, qpn);

	if (likely(!annex))
		return false;
	lock_acquire(&annex->nic.lock);

	struct nic_qp *qp = nic_find_qp(&annex->nic, qpn);
	bool is_done = qp && run(annex, qp);

	/* When the main device handles this doorbell, it recalls the QP. */
	if (qp && !is_done)
		nic_queue_doorbell(nic, &qp->doorbell);
	lock_release(&annex->nic.lock);
	return is_done;
}
