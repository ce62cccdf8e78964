/*
 * Doorbells. They run on the driver's threads without an engine's lock, so they only record what
 * its next round must do. The send doorbell is in run.c.
 */
#include "nic/cq.h"
#include "nic/engine.h"
#include "nic/qp.h"
#include "util/barrier.h"

void nic_queue_doorbell(struct nic_engine *engine, struct nic_pending_doorbell *doorbell)
{
	if (atomic_exchange(&doorbell->rung, true))
		return;
	doorbell->next = load_relaxed(&engine->pending_doorbells);
	while (!atomic_compare_exchange_weak(&engine->pending_doorbells, &doorbell->next, doorbell))
		;
}

void nic_process_doorbells(struct nic_engine *engine)
{
	struct nic_pending_doorbell *newest = atomic_exchange(&engine->pending_doorbells, NULL);
	struct nic_pending_doorbell *oldest = NULL;

	/* Reverse the stack, to handle the doorbells in the order in which they rang. */
	while (newest) {
		struct nic_pending_doorbell *doorbell = newest;

		newest = doorbell->next;
		doorbell->next = oldest;
		oldest = doorbell;
	}
	while (oldest) {
		struct nic_pending_doorbell *doorbell = oldest;

		oldest = doorbell->next;
		/*
		 * Use an exchange, to see what another thread stored before it found the flag
		 * already set.
		 */
		atomic_exchange(&doorbell->rung, false);
		doorbell->answer(doorbell);
	}
}

static void ring_srq(struct nic *nic, uint64_t value)
{
	struct nic_srq *srq = id_table_find(&nic->srqs, hw_doorbell_id(value));

	if (!srq)
		return;
	store_relaxed(&srq->posted, load_relaxed(&srq->posted) + hw_doorbell_new_wqes(value));
	/* Pairs with the load that is made before a WQE is taken. */
	store_release(&srq->queue.producer, hw_doorbell_producer(value));
}

static void ring_cq(struct nic *nic, uint64_t value)
{
	struct nic_cq *cq = id_table_find(&nic->cqs, hw_doorbell_id(value));

	if (!cq || (value & ~HW_DOORBELL_ARM) == cq->last_doorbell)
		return;
	cq->last_doorbell = value & ~HW_DOORBELL_ARM;
	if (value & HW_DOORBELL_ARM) {
		store_relaxed(&cq->arm_request, value);
		nic_queue_doorbell(cq->engine, &cq->doorbell);
	}
}

void nic_doorbell(struct hw_device *hw, enum hw_doorbell offset, uint64_t value)
{
	struct nic *nic = nic_of(hw);

	switch (offset) {
	case HW_DOORBELL_SRQ:
		ring_srq(nic, value);
		break;
	case HW_DOORBELL_CQ:
		ring_cq(nic, value);
		break;
	case HW_DOORBELL_EQ:
		nic_ring_eq(nic, value);
		break;
	}
}
