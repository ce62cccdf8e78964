/*
 * Modifies and queries a QP. The device decides which state transitions are valid, and the driver
 * keeps its queues in step.
 */
#include <assert.h>
#include <errno.h>

#include "diag/timeline.h"
#include "driver/explain.h"
#include "driver/flush.h"
#include "driver/qp_error.h"
#include "driver/srq.h"
#include "driver/xrc.h"

void drv_qp_publish_attr(struct drv_qp *qp)
{
	store_relaxed(&qp->peer[0], qp->attr.ah_attr.grh.dgid.global.subnet_prefix);
	store_relaxed(&qp->peer[1], qp->attr.ah_attr.grh.dgid.global.interface_id);
	store_relaxed(&qp->port, qp->attr.port_num);
	if (!qp->counters)
		return;
	if (load_relaxed(&qp->counters->state) != qp->attr.qp_state && !qp->is_gsi &&
	    !qp->is_being_destroyed)
		TIMELINE_NOTE(.type = STEP_STATE, .object = STEP_OF_QP, .number = qp->qpn,
		              .code = (uint8_t)qp->attr.qp_state, .value = qp->attr.dest_qp_num);
	store_relaxed(&qp->counters->state, qp->attr.qp_state);
	if (qp->attr.dest_qp_num)
		store_relaxed(&qp->counters->peer_qpn, qp->attr.dest_qp_num);
}

int drv_qp_command(struct drv_qp *qp, struct hw_command *command, struct hw_qp_status *status)
{
	struct hw_device *hw = qp->device->hw;

	assert(lock_is_held(&qp->modify_lock));
	*status = (struct hw_qp_status){ 0 };
	command->id = qp->qpn;
	command->qp_status = status;

	int error = hw->command(hw, command);

	if (error)
		return error;
	qp->attr = status->attr;
	drv_qp_publish_attr(qp);
	return 0;
}

/*
 * Counts the outcome of each outstanding WR. An unsignaled WR that the device finished counts as a
 * success, though no CQE has reported it.
 */
static uint32_t count_discarded(struct drv_queue *queue, uint32_t succeeded)
{
	uint32_t discarded = 0;

	for (uint64_t index = queue->consumer; index != queue->producer; index++) {
		bool is_silent =
			(int32_t)((uint32_t)index - succeeded) < 0 &&
			!(drv_queue_at(queue, index)->flags & (SHADOW_SIGNALED | SHADOW_CANCELLED));

		drv_count_outcome(queue, is_silent ? OUTCOME_SILENT : OUTCOME_DISCARDED, 1);
		discarded += !is_silent;
	}
	return discarded;
}

/*
 * Empties the queue in one hold of the CQ's lock, so that a poller never sees it half reset. Adds
 * the completions that it removes to `unpolled`.
 */
static uint32_t discard_wrs(struct drv_queue *queue, uint32_t succeeded, uint32_t *unpolled)
{
	struct drv_cq *cq = queue->cq;

	lock_acquire(&queue->post_lock);
	lock_acquire(&cq->lock);

	uint32_t polled = load_relaxed(&cq->polled);

	if (queue == &queue->qp->sends || cq != queue->qp->sends.cq)
		drv_cq_purge(cq, queue->qp);
	*unpolled += load_relaxed(&cq->polled) - polled;
	list_remove(&queue->flush_link);

	uint32_t discarded = count_discarded(queue, succeeded);

	if (queue->is_observed)
		drv_observe_discard(queue, discarded);
	queue->flushing = queue->has_flushed = false;
	queue->producer = queue->consumer = queue->succeeded = 0;
	queue->ring.position = 0;
	if (queue == &queue->qp->sends)
		queue->qp->response_buffers.position = queue->qp->memory_ops.position = 0;
	drv_cq_update_backlog(cq);
	lock_release(&cq->lock);
	lock_release(&queue->post_lock);
	return discarded;
}

/*
 * Explains only discards that are likely to be mistakes. It is normal to destroy a QP with receives
 * posted, or one that is in error.
 */
static void explain_discard(const struct drv_qp *qp, uint32_t sends, uint32_t receives)
{
	if (qp->is_gsi || sends + receives == 0)
		return;
	if (!qp->is_being_destroyed)
		explain(EXPLAIN_DISCARD,
		        "QP %u: RESET discarded %u WR%s (%u send%s, %u receive%s) with no "
		        "completion; "
		        "to get them back, move to ERR and poll first",
		        qp->qpn, sends + receives, plural(sends + receives), sends, plural(sends),
		        receives, plural(receives));
	else if (sends && !qp->in_error && !qp->device->failed)
		explain(EXPLAIN_DISCARD,
		        "QP %u: destroying it discarded %u send%s with no completion", qp->qpn,
		        sends, plural(sends));
}

static void reset(struct drv_qp *qp, struct hw_command *command)
{
	struct hw_qp_status status;

	/*
	 * Stop posts first, so that no doorbell from before the reset reaches the device after it.
	 */
	drv_queue_set_open(&qp->sends, false);
	drv_queue_set_open(&qp->receives, false);
	command->modify_qp.epoch = drv_new_epoch(qp->device);
	/* The device refuses a move to RESET only when it is dead. */
	(void)drv_qp_command(qp, command, &status);
	if (qp->srq && status.returns_receive)
		drv_srq_retire(qp->srq, status.receive_tag, OUTCOME_DISCARDED, NULL);
	if (qp->type == IBV_QPT_XRC_RECV && status.returns_receive)
		drv_xrc_flush_receive(qp, &status);

	uint32_t unpolled = 0;
	uint32_t sends = discard_wrs(&qp->sends, status.sends_done, &unpolled);

	explain_discard(qp, sends, discard_wrs(&qp->receives, 0, &unpolled));
	check_unpolled(qp, unpolled);
	qp->attr = (struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET };
	drv_qp_publish_attr(qp);
	qp->was_stopped = false;
	qp->in_error = false;
	/*
	 * Change the epoch last, so that an error which a poller found during the reset is stale
	 * too.
	 */
	qp->epoch = command->modify_qp.epoch;
}

static void open_sends(struct drv_qp *qp, uint32_t psn)
{
	struct drv_queue *sends = &qp->sends;

	lock_acquire(&sends->post_lock);
	lock_acquire(&sends->cq->lock);
	qp->mtu_log2 = mtu_log2_of(qp->attr.path_mtu);
	sends->oldest_psn = sends->next_psn = psn & PSN_MASK;
	sends->is_open = true;
	lock_release(&sends->cq->lock);
	lock_release(&sends->post_lock);
}

/*
 * Prepares the move from the send queue error state (SQE) to RTS. The failed WR and those behind it
 * are still flushed, while WRs posted later are sent.
 */
static void cancel_sends(struct drv_qp *qp, uint32_t sends_done, struct hw_modify_qp *request)
{
	struct drv_queue *sends = &qp->sends;

	lock_acquire(&sends->post_lock);
	lock_acquire(&sends->cq->lock);
	for (uint64_t index = sends->consumer; index != sends->producer; index++)
		if ((int32_t)((uint32_t)index - sends_done) >= 0)
			drv_queue_at(sends, index)->flags |= SHADOW_CANCELLED;
	drv_flush_start_locked(sends);
	sends->flushing = sends->has_flushed = false;
	request->resumes = true;
	request->resume_position = sends->ring.position;
	request->resume_memory_position = qp->memory_ops.position;
	request->resume_count = (uint32_t)sends->producer;
	lock_release(&sends->cq->lock);
	lock_release(&sends->post_lock);
}

static int leave_sqe(struct drv_qp *qp, struct hw_command *command,
                     struct drv_notifications *notifications)
{
	struct hw_qp_status status;
	uint32_t old_epoch = qp->epoch;
	int error = drv_qp_command(qp, &(struct hw_command){ .opcode = HW_QUERY_QP }, &status);

	if (error)
		return error;
	cancel_sends(qp, status.sends_done, &command->modify_qp);
	qp->epoch = command->modify_qp.epoch = drv_new_epoch(qp->device);
	error = drv_qp_command(qp, command, &status);
	if (error) {
		qp->epoch = old_epoch;
		drv_qp_handle_error(qp, notifications);
	}
	notifications->sends_to_flush = drv_cq_may_have_completions(qp->sends.cq);
	return error;
}

static int modify(struct drv_qp *qp, const struct ibv_qp_attr *attr, uint32_t mask,
                  struct drv_notifications *notifications)
{
	struct hw_command command = { .opcode = HW_MODIFY_QP,
		                      .modify_qp = { .attr = attr, .mask = mask } };
	bool to_state = mask & IBV_QP_STATE;
	struct hw_qp_status status;

	if (mask == IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET) {
		reset(qp, &command);
		return 0;
	}

	int error = drv_qp_command(qp, &command, &status);
	bool to_error = mask == IBV_QP_STATE && attr->qp_state == IBV_QPS_ERR;

	/* The QP is leaving SQE, and the device must first learn at which WQE to resume. */
	if (error == EAGAIN)
		return leave_sqe(qp, &command, notifications);
	if (to_error && (!error || error == EIO)) {
		if (!qp->in_error)
			qp->was_stopped = true;
		drv_qp_enter_error(qp, &status, notifications);
		return 0;
	}
	if (!error && to_state && attr->qp_state == IBV_QPS_INIT)
		drv_queue_set_open(&qp->receives, !qp->srq && !drv_qp_type_is_xrc(qp->type));
	if (!error && (mask & IBV_QP_SQ_PSN) && qp->type != IBV_QPT_XRC_RECV)
		open_sends(qp, attr->sq_psn);
	return error;
}

/* Programs built before `rate_limit` was added have a struct that ends there. */
#define OLDEST_QP_ATTR_BYTES offsetof(struct ibv_qp_attr, rate_limit)

int drv_qp_modify(struct drv_qp *qp, const struct ibv_qp_attr *attr, uint32_t mask)
{
	struct drv_notifications notifications = { 0 };
	struct ibv_qp_attr routed;
	int error = 0;

	if (mask & IBV_QP_AV) {
		memcpy(&routed, attr, OLDEST_QP_ATTR_BYTES);
		error = drv_find_route(qp->device, &attr->ah_attr, &routed.ah_attr.grh);
		attr = &routed;
	}
	if (error)
		return error;
	lock_acquire(&qp->modify_lock);
	error = modify(qp, attr, mask, &notifications);
	lock_release(&qp->modify_lock);
	drv_qp_deliver_notifications(qp, &notifications, DRV_NO_EVENT);
	drv_service(qp->device);
	return error;
}

void drv_qp_query(struct drv_qp *qp, struct ibv_qp_attr *attr)
{
	struct hw_qp_status status;

	lock_acquire(&qp->modify_lock);

	int error = drv_qp_command(qp, &(struct hw_command){ .opcode = HW_QUERY_QP }, &status);

	memcpy(attr, &qp->attr, OLDEST_QP_ATTR_BYTES);
	lock_release(&qp->modify_lock);
	if (error && attr->qp_state != IBV_QPS_RESET)
		attr->qp_state = attr->cur_qp_state = IBV_QPS_ERR;
	if (!attr->ah_attr.is_global)
		attr->ah_attr.grh = (struct ibv_global_route){ 0 };
	attr->cap = qp->cap;
	drv_service(qp->device);
}
