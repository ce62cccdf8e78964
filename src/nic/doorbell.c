/*
 * Doorbells. They run on the driver's threads without the device's lock, so they only record what
 * the device's next run must do.
 */
#include "nic/annex.h"
#include "nic/cq.h"
#include "nic/device.h"
#include "nic/qp.h"
#include "util/barrier.h"

void nic_queue_doorbell(struct nic *nic, struct nic_pending_doorbell *doorbell)
{
	if (atomic_exchange(&doorbell->rung, true))
		return;
	doorbell->next = load_relaxed(&nic->pending_doorbells);
	while (!atomic_compare_exchange_weak(&nic->pending_doorbells, &doorbell->next, doorbell))
		;
}

void nic_process_doorbells(struct nic *nic)
{
	if (!load_relaxed(&nic->pending_doorbells))
		return;

	struct nic_pending_doorbell *newest = atomic_exchange(&nic->pending_doorbells, NULL);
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

/* The stores of producer positions pair with the loads made before fetching a WQE. */
static void ring_qp(struct nic *nic, enum hw_doorbell offset, uint64_t value)
{
	uint32_t id = hw_doorbell_id(value);
	uint32_t producer = hw_doorbell_producer(value);
	/* A queue's id is its QP's number, with low bits that say which queue (see hw/wqe.h). */
	struct nic_qp *qp = nic_find_qp(nic, id & ~HW_SUBTYPE_MASK);

	if (!qp)
		return;
	if (offset == HW_DOORBELL_SQ) {
		store_release((id & HW_SUBTYPE_MASK) == HW_SQ_MEMORY ? &qp->memory_ops.producer
		                                                     : &qp->requests.producer,
		              producer);
		/* A QP that is lent to an annex (see annex.h) is run by the posting thread. */
		if (!nic_annex_will_fetch(nic, id))
			nic_queue_doorbell(nic, &qp->doorbell);
	} else if ((id & HW_SUBTYPE_MASK) == HW_RQ_RESPONSE_BUFFERS) {
		store_release(&qp->response_buffers.producer, producer);
	} else {
		store_release(&qp->receives.producer, producer);
	}
}

static void ring_srq(struct nic *nic, uint64_t value)
{
	struct nic_srq *srq = id_table_find(&nic->srqs, hw_doorbell_id(value));

	if (!srq)
		return;
	store_relaxed(&srq->posted, load_relaxed(&srq->posted) + hw_doorbell_new_wqes(value));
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
		nic_queue_doorbell(nic, &cq->doorbell);
	}
}

void nic_doorbell(struct hw_device *hw, enum hw_doorbell offset, uint64_t value)
{
	struct nic *nic = container_of(hw, struct nic, hw);

	switch (offset) {
	case HW_DOORBELL_SQ:
	case HW_DOORBELL_RQ:
		ring_qp(nic, offset, value);
		break;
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
