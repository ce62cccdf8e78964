/* Gives out doorbell pages, and takes each doorbell to its queue. See doorbell.h. */
#include "mana/doorbell.h"

#include <errno.h>

#include "mana/command.h"
#include "mana/cq.h"
#include "mana/ethernet.h"
#include "mana/function.h"
#include "mana/qp.h"

static int check_resource(const struct mana_resource_request *request)
{
	return request->type == MANA_RESOURCE_DOORBELL_PAGE && request->count == 1
	               ? 0
	               : REFUSAL(EOPNOTSUPP, "the only resource is one doorbell page at a time");
}

int mana_create_doorbell(struct mana *mana, struct mana_call *call)
{
	int error = check_resource(call->request);
	struct mana_object *page =
		error ? NULL : mana_object_new(mana, MANA_DOORBELL_PAGE, sizeof(*page), NULL);

	if (!page)
		return error ? error : ENOMEM;
	*(uint32_t *)call->reply = page->id;
	return 0;
}

int mana_destroy_doorbell(struct mana *mana, struct mana_call *call)
{
	const struct mana_resource_request *request = call->request;
	int error = check_resource(request);

	return error ? error
	             : mana_object_destroy(mana, MANA_DOORBELL_PAGE,
	                                   mana_handle(MANA_DOORBELL_PAGE, request->first));
}

/* These return false if that page has no such queue. */

static bool ring_work_queue(struct mana *mana, uint32_t page, uint32_t queue, uint32_t producer)
{
	struct mana_channel *channel = &mana->channel;
	struct mana_qp *qp = mana_find_qp(mana, queue);

	if (qp)
		return qp->doorbell_page == page && mana_qp_ring(mana, qp, queue, producer);
	if ((queue & HW_ID_MASK) != MANA_CHANNEL_QUEUE_ID)
		return mana_ethernet_ring(mana, queue, producer);
	if (page || !channel->eq)
		return false;
	mana_wq_ring(queue & HW_CQE_IS_SQ ? &channel->requests : &channel->replies, producer);
	mana_channel_fetch(mana);
	return true;
}

static bool arm_psn(struct mana *mana, uint32_t page, uint32_t queue, uint32_t psn)
{
	struct mana_qp *qp = mana_find_qp(mana, queue);

	if (!qp || qp->doorbell_page != page || qp->type != IBV_QPT_RC)
		return false;
	mana_qp_arm_psn(mana, qp, psn & PSN_MASK);
	return true;
}

static bool ring_cq(struct mana *mana, uint32_t page, uint64_t doorbell)
{
	struct mana_cq *cq = mana_object_with_id(mana, MANA_CQ, hw_doorbell_id(doorbell));

	if (!cq || cq->doorbell_page != page)
		return false;
	if (mana->hw)
		mana_cq_ring(mana, cq, doorbell);
	return true;
}

/* An EQ works even if the device has stopped, or the driver could not read a reset request. */
static bool ring_eq(struct mana *mana, uint32_t page, uint64_t doorbell)
{
	struct mana_eq *eq = mana_object_with_id(mana, MANA_EQ, (uint16_t)doorbell);

	if (!eq || page)
		return false;
	mana_eq_ring(mana, eq, doorbell);
	return true;
}

static bool ring(struct mana *mana, uint32_t page, uint32_t offset, uint64_t doorbell)
{
	uint32_t id = hw_doorbell_id(doorbell);
	uint32_t position = hw_doorbell_producer(doorbell);

	switch (offset) {
	case MANA_DOORBELL_SQ:
		return ring_work_queue(mana, page, id | HW_CQE_IS_SQ, position);
	case MANA_DOORBELL_RQ:
		return ring_work_queue(mana, page, id, position);
	case MANA_DOORBELL_PSN:
		return arm_psn(mana, page, id, position);
	case MANA_DOORBELL_CQ:
		return ring_cq(mana, page, doorbell);
	case MANA_DOORBELL_EQ:
		return ring_eq(mana, page, doorbell);
	default:
		return false;
	}
}

void mana_ring_doorbell(struct mana *mana, uint32_t offset, uint64_t doorbell)
{
	uint32_t page = offset / MANA_PAGE_BYTES;

	if (!ring(mana, page, offset % MANA_PAGE_BYTES, doorbell))
		explain(EXPLAIN_FAILURE,
		        "the guest rang doorbell %#x for queue %u, and page %u has no such queue",
		        offset % MANA_PAGE_BYTES, hw_doorbell_id(doorbell), page);
}
