/* The device's side of receive queues and SRQs. See receive.h. */
#include "nic/receive.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "nic/counters.h"
#include "nic/qp.h"
#include "util/barrier.h"

int nic_srq_create(struct nic *nic, const struct hw_create_srq *request, uint32_t *id)
{
	struct nic_cq *domain_cq = id_table_find(&nic->cqs, request->domain_cq);
	struct nic_cq *cq = id_table_find(&nic->cqs, request->cq);

	if (request->domain_cq && (!domain_cq || !cq))
		return EINVAL;

	struct nic_srq *srq = calloc(1, sizeof(*srq));

	if (!srq || id_pool_take_up_to(&nic->srq_ids, HW_MAX_SRQ, id))
		goto free_srq;
	srq->queue.ring = request->ring;
	srq->pd = request->pd;
	srq->id = *id;
	srq->domain_cq = domain_cq;
	srq->cq = cq;
	ranked_lock_init(&srq->lock, RANK_DEVICE_SHARED);
	for (size_t i = 0; i < HW_MAX_ENGINES; i++)
		nic_notifier_init(&srq->notifiers[i], *id, 0);
	if (id_table_insert(&nic->srqs, *id, srq))
		goto give_back_id;
	if (domain_cq && cq->engine != domain_cq->engine)
		nic->has_shared_cq = true;
	return 0;

give_back_id:
	id_pool_give_back(&nic->srq_ids, *id);
free_srq:
	free(srq);
	return ENOMEM;
}

void nic_srq_move(struct nic_srq *srq, const struct hw_ring *ring)
{
	struct nic_queue *queue = &srq->queue;
	uint32_t end = load_acquire(&queue->producer);

	for (uint32_t position = queue->consumer; position != end; position += HW_UNIT)
		memcpy(hw_ring_at(ring, position), hw_ring_at(&queue->ring, position), HW_UNIT);
	queue->ring = *ring;
}

void nic_srq_destroy(struct nic *nic, struct nic_srq *srq)
{
	for (size_t i = 0; i < HW_MAX_ENGINES; i++)
		nic_notifier_cancel(&srq->notifiers[i]);
	id_table_remove(&nic->srqs, srq->id);
	id_pool_give_back(&nic->srq_ids, srq->id);
	free(srq);
}

static ALWAYS_INLINE bool take_from(struct nic_queue *queue, bool is_srq,
                                    struct nic_receive *receive)
{
	uint32_t position = queue->consumer;

	if (position == load_acquire(&queue->producer))
		return false;

	const struct hw_recv_wqe *wqe = hw_ring_at(&queue->ring, position);

	receive->held = true;
	receive->wqe_id = is_srq ? wqe->tag : position;
	receive->length = wqe->header.length;
	receive->sge_count = min_u32(wqe->header.sge_count, HW_MAX_SGE);
	/* The first SGE shares a unit with the header. */
	receive->sges[0] = *(const struct hw_sge *)(wqe + 1);
	for (uint32_t i = 1; unlikely(i < receive->sge_count); i++)
		receive->sges[i] = *(const struct hw_sge *)hw_ring_at(
			&queue->ring, position + (i + 1) * (uint32_t)sizeof(struct hw_sge));
	queue->consumer += hw_wqe_bytes(&wqe->header);
	return true;
}

static NOINLINE bool take_from_srq(struct nic_qp *qp)
{
	struct nic_srq *srq = qp->srq;

	lock_acquire(&srq->lock);

	bool is_taken = take_from(&srq->queue, true, &qp->receive);

	if (is_taken && load_relaxed(&srq->posted) - ++srq->taken < srq->limit) {
		srq->limit = 0;
		nic_notify(qp->engine, &srq->notifiers[qp->engine->index], HW_EQE_SRQ_LIMIT);
	}
	lock_release(&srq->lock);
	return is_taken;
}

ALWAYS_INLINE bool nic_receive_take(struct nic_qp *qp)
{
	return qp->receive.held ||
	       (qp->srq ? take_from_srq(qp) : take_from(&qp->receives, false, &qp->receive));
}

enum hw_error nic_receive_fill(struct nic_qp *qp, uint32_t offset, const void *data,
                               uint32_t length)
{
	struct nic_receive *receive = &qp->receive;
	struct hw_ring copy = { .base = (uint8_t *)receive->sges, .bytes = sizeof(receive->sges) };
	struct nic_sgl sgl = {
		.ring = &copy,
		.count = receive->sge_count,
		.pd = qp->srq ? qp->srq->pd : qp->pd,
	};

	assert(receive->held);
	if ((uint64_t)offset + length > receive->length)
		return HW_ERR_RX_MSG_LEN_OVERFLOW;
	return nic_scatter(qp->engine, &sgl, offset, data, length);
}

void nic_receive_complete(struct nic_qp *qp, const struct hw_cqe_body *cqe, bool solicited)
{
	struct nic_completion completion = { .queue = qp->qpn | HW_RQ_RECEIVES,
		                             .solicited = solicited,
		                             .body = *cqe };

	if (qp->type == IBV_QPT_XRC_RECV) {
		completion.queue = qp->qpn | HW_RQ_XRC;
		completion.body.srq = qp->srq->id;
	}
	completion.body.wqe = qp->receive.wqe_id;
	completion.body.completions = 1;
	if (nic_complete(&qp->recv_cq, &completion))
		qp->receive.held = false;
}

void nic_receive_fail(struct nic_qp *qp, enum hw_error error)
{
	struct hw_cqe_body cqe = { .type = HW_CQE_ERROR, .vendor_error = (uint16_t)error };

	nic_count_receive_error(qp, error);
	nic_receive_complete(qp, &cqe, true);
	nic_qp_fail(qp, qp->receive.held ? HW_EQE_QP_FATAL : HW_EQE_QP_STOPPED);
}
