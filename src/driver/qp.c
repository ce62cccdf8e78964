/* Creating and destroying a QP. */
#include "driver/qp.h"

#include <errno.h>
#include <stdlib.h>

#include "driver/explain.h"
#include "driver/multicast.h"
#include "driver/qp_error.h"
#include "driver/srq.h"
#include "util/lock.h"

static int check_init_attr(const struct drv_qp_init *init)
{
	const struct ibv_qp_cap *cap = &init->cap;

	if (!drv_qp_type_is_supported(init->type))
		return REFUSAL(EOPNOTSUPP, "qp_type is %d, and this device has RC, UC, UD and XRC",
		               init->type);

	bool fits =
		drv_is_in_range("max_send_wr", cap->max_send_wr, 0, HW_MAX_WR) &&
		drv_is_in_range("max_send_sge", cap->max_send_sge, 0, HW_MAX_SGE) &&
		drv_is_in_range("max_inline_data", cap->max_inline_data, 0, HW_MAX_INLINE) &&
		(init->srq || (drv_is_in_range("max_recv_wr", cap->max_recv_wr, 0, HW_MAX_WR) &&
	                       drv_is_in_range("max_recv_sge", cap->max_recv_sge, 0, HW_MAX_SGE)));

	return fits ? 0 : EINVAL;
}

static int allocate_sends(struct drv_qp *qp, const struct drv_qp_init *init)
{
	struct drv_queue *sends = &qp->sends;
	uint32_t max_sge = max_u32(init->cap.max_send_sge, 1);
	uint32_t data_bytes = align_up(
		max_u32(max_sge * (uint32_t)sizeof(struct hw_sge), init->cap.max_inline_data),
		HW_UNIT);
	uint32_t fixed_bytes =
		hw_send_data_offset(qp->type == IBV_QPT_UD ? HW_WQE_UD_SEND : HW_WQE_SEND);

	if (drv_queue_init(sends, qp, init->send_cq, init->cap.max_send_wr))
		return ENOMEM;
	qp->cap.max_send_wr = sends->depth;
	qp->cap.max_send_sge = sends->max_sge =
		drv_granted_size(qp->device, LIMIT_SGE, init->cap.max_send_sge, max_sge);
	qp->cap.max_inline_data =
		drv_granted_size(qp->device, LIMIT_INLINE, init->cap.max_inline_data, data_bytes);
	sends->totals = qp->counters ? &qp->counters->sends : NULL;
	if (qp->type != IBV_QPT_UD &&
	    drv_ring_init(&qp->memory_ops, qp->pd->allocator, sends->depth, 2 * HW_UNIT))
		return ENOMEM;
	if (drv_qp_is_reliable(qp) && drv_ring_init(&qp->response_buffers, qp->pd->allocator,
	                                            sends->depth, drv_recv_wqe_bytes(max_sge)))
		return ENOMEM;
	return drv_ring_init(&sends->ring, qp->pd->allocator, sends->depth,
	                     fixed_bytes + data_bytes);
}

static int allocate_receives(struct drv_qp *qp, const struct drv_qp_init *init)
{
	struct drv_queue *receives = &qp->receives;

	/* With an SRQ, the one entry is for a receive that the QP was filling when it stopped. */
	if (drv_queue_init(receives, qp, init->recv_cq, init->srq ? 1 : init->cap.max_recv_wr))
		return ENOMEM;
	if (init->srq || drv_qp_type_is_xrc(qp->type))
		return 0;
	qp->cap.max_recv_wr = receives->depth;
	qp->cap.max_recv_sge = receives->max_sge =
		drv_granted_size(qp->device, LIMIT_SGE, init->cap.max_recv_sge,
	                         drv_recv_sge_capacity(init->cap.max_recv_sge));
	receives->totals = qp->counters ? &qp->counters->receives : NULL;
	return drv_ring_init(&receives->ring, qp->pd->allocator, receives->depth,
	                     drv_recv_wqe_bytes(receives->max_sge));
}

static void free_queues(struct drv_qp *qp)
{
	drv_queue_destroy(&qp->sends);
	drv_queue_destroy(&qp->receives);
	drv_buffer_free(&qp->response_buffers.buffer);
	drv_buffer_free(&qp->memory_ops.buffer);
}

static int create_in_device(struct drv_qp *qp)
{
	struct hw_command command = {
		.opcode = HW_CREATE_QP,
		.create_qp = {
			.type = qp->type,
			.pd = qp->pd->id,
			.send_cq = qp->sends.cq->id,
			.recv_cq = qp->receives.cq->id,
			.srq = qp->srq ? qp->srq->id : 0,
			.epoch = qp->epoch,
			.serial = qp->serial,
			.is_gsi = qp->is_gsi,
			.stall = qp->counters ? &qp->counters->stall : NULL,
			.memory_ops = qp->memory_ops.memory,
			.requests = qp->sends.ring.memory,
			.response_buffers = qp->response_buffers.memory,
			.receives = qp->receives.ring.memory,
		},
	};
	int error = drv_command(qp->device, &command);

	qp->qpn = command.id;
	qp->send_doorbell = command.create_qp.doorbells.send;
	qp->sends.ring.record = command.create_qp.doorbells.requests;
	qp->memory_ops.record = command.create_qp.doorbells.memory_ops;
	qp->response_buffers.record = command.create_qp.doorbells.response_buffers;
	qp->receives.ring.record = command.create_qp.doorbells.receives;
	return error;
}

/* The PD, CQs and SRQ that a QP uses cannot be destroyed before the QP. */
static void count_as_user(struct drv_qp *qp, int change)
{
	qp->pd->users += (unsigned)change;
	qp->sends.cq->users += (unsigned)change;
	qp->receives.cq->users += (unsigned)change;
	if (qp->srq)
		qp->srq->users += (unsigned)change;
}

int drv_qp_create(struct drv_pd *pd, struct drv_qp *qp, struct drv_qp_init *init)
{
	struct drv_device *device = pd->device;
	int error = check_init_attr(init);

	if (error)
		return error;
	qp->device = device;
	qp->pd = pd;
	qp->srq = init->srq;
	qp->type = init->type;
	qp->signal_all = init->signal_all;
	qp->epoch = drv_new_epoch(device);
	qp->serial = qp->is_gsi ? 0 : ++device->faults->qps_created;
	ranked_lock_init(&qp->modify_lock, RANK_QP_MODIFY);
	list_init(&qp->link);
	drv_qp_error_init(qp);
	error = allocate_sends(qp, init) || allocate_receives(qp, init) ? ENOMEM
	                                                                : create_in_device(qp);
	if (error)
		goto free_queues;
	error = drv_table_insert(device, DRV_QPS, qp->qpn >> HW_SUBTYPE_BITS, &qp->object);
	if (error)
		goto destroy_in_device;
	count_as_user(qp, 1);
	if (qp->counters) {
		qp->counters->send_cq = qp->sends.cq->id;
		qp->counters->recv_cq = qp->receives.cq->id;
		qp->counters->srq = qp->srq ? qp->srq->id : 0;
		qp->counters->number = qp->qpn;
	}
	lock_acquire(&device->list_lock);
	list_append(&device->qps, &qp->link);
	lock_release(&device->list_lock);
	check_on_qp_created(qp, init);
	init->cap = qp->cap;
	return 0;

destroy_in_device:
	drv_destroy_in_device(device, HW_DESTROY_QP, qp->qpn);
free_queues:
	free_queues(qp);
	return error;
}

/* Taking the CQ's lock waits for any poller that found the QP before it left the table. */
static void leave_cq(struct drv_queue *queue)
{
	struct drv_cq *cq = queue->cq;

	lock_acquire(&cq->lock);
	*drv_cq_known_qp(cq, queue->qp->qpn) = NULL;
	if (cq->unfinished.queue == queue)
		cq->unfinished.queue = NULL;
	list_remove(&queue->flush_link);
	drv_cq_update_backlog(cq);
	lock_release(&cq->lock);
}

void drv_qp_destroy(struct drv_qp *qp)
{
	struct drv_device *device = qp->device;

	lock_acquire(&qp->modify_lock);
	qp->is_being_destroyed = true;
	lock_release(&qp->modify_lock);
	drv_qp_detach_all(qp);
	/*
	 * Reset the QP while it is still in the table, so that each of its CQEs frees the SRQ slot
	 * that it names.
	 */
	(void)drv_qp_modify(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE);
	lock_acquire(&device->list_lock);
	list_remove(&qp->link);
	lock_release(&device->list_lock);
	drv_table_remove(device, DRV_QPS, qp->qpn >> HW_SUBTYPE_BITS);
	drv_work_finish(device, &qp->error_work);
	leave_cq(&qp->sends);
	leave_cq(&qp->receives);
	drv_destroy_in_device(device, HW_DESTROY_QP, qp->qpn);
	check_on_qp_destroyed(qp);
	free_queues(qp);
	count_as_user(qp, -1);
}
