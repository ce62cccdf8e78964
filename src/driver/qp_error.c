/* Moves a failed QP to ERR, starts its flush, and notifies its user. See qp_error.h. */
#include "driver/qp_error.h"

#include <assert.h>

#include "driver/flush.h"
#include "driver/srq.h"
#include "driver/xrc.h"

/*
 * Starts flushing the sends, except for unsignaled WRs that had already succeeded. `sends_done`
 * comes from the device, so it is checked before use.
 */
static bool flush_sends(struct drv_qp *qp, uint32_t sends_done)
{
	struct drv_queue *sends = &qp->sends;

	lock_acquire(&sends->cq->lock);

	uint64_t consumer = load_relaxed(&sends->consumer);
	uint32_t ahead = sends_done - (uint32_t)consumer;

	if (ahead <= load_acquire(&sends->producer) - consumer)
		sends->succeeded = consumer + ahead;
	lock_release(&sends->cq->lock);
	return drv_flush_start(sends);
}

/*
 * A receive that the QP had already taken from its SRQ belongs to the QP, and is flushed with it.
 */
static void adopt_receive(struct drv_qp *qp, uint32_t tag)
{
	struct shadow_entry entry = { .opcode = IBV_WC_RECV, .flags = SHADOW_SIGNALED };

	lock_acquire(&qp->receives.post_lock);
	if (qp->srq && !drv_queue_is_full(&qp->receives) &&
	    drv_srq_retire(qp->srq, tag, OUTCOME_FLUSHED, &entry.wr_id))
		drv_queue_push(&qp->receives, entry);
	lock_release(&qp->receives.post_lock);
}

void drv_qp_enter_error(struct drv_qp *qp, const struct hw_qp_status *status,
                        struct drv_notifications *notifications)
{
	assert(lock_is_held(&qp->modify_lock));
	if (status->returns_receive && qp->type == IBV_QPT_XRC_RECV)
		drv_xrc_flush_receive(qp, status);
	else if (status->returns_receive)
		adopt_receive(qp, status->receive_tag);
	if (!status->withholds_flush) {
		notifications->sends_to_flush = flush_sends(qp, status->sends_done);
		notifications->receives_to_flush = drv_flush_start(&qp->receives);
		notifications->last_wqe_reached = qp->srq && !qp->in_error;
		qp->in_error = true;
	}
	/* Programs drain a QP by posting one more WR, whatever state it failed in. */
	drv_queue_set_open(&qp->sends, qp->type != IBV_QPT_XRC_RECV);
	qp->attr.qp_state = qp->attr.cur_qp_state = IBV_QPS_ERR;
	drv_qp_publish_attr(qp);
}

void drv_qp_handle_error(struct drv_qp *qp, struct drv_notifications *notifications)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	struct hw_command query = { .opcode = HW_QUERY_QP };
	struct hw_command modify = {
		.opcode = HW_MODIFY_QP,
		.modify_qp = { .attr = &attr, .mask = IBV_QP_STATE },
	};
	struct hw_qp_status status;

	if (qp->attr.qp_state == IBV_QPS_RESET)
		return;
	/* On UC and UD a send error moves the QP to SQE, where receives continue (IBA 10.3.1). */
	if (drv_qp_command(qp, &query, &status) == 0 && status.attr.qp_state == IBV_QPS_SQE &&
	    !qp->receives.flushing) {
		notifications->sends_to_flush = flush_sends(qp, status.sends_done);
		return;
	}
	/* Flush even if the command fails, because nothing else would complete the WRs. */
	(void)drv_qp_command(qp, &modify, &status);
	drv_qp_enter_error(qp, &status, notifications);
}

void drv_qp_deliver_notifications(struct drv_qp *qp, const struct drv_notifications *notifications,
                                  int event)
{
	assert(!lock_is_held(&qp->modify_lock));
	if (notifications->sends_to_flush)
		drv_cq_notify(qp->sends.cq);
	if (notifications->receives_to_flush &&
	    !(notifications->sends_to_flush && qp->receives.cq == qp->sends.cq))
		drv_cq_notify(qp->receives.cq);
	if (event != DRV_NO_EVENT)
		drv_qp_raise(qp, (enum ibv_event_type)event);
	if (notifications->last_wqe_reached)
		drv_qp_raise(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void run_error_work(struct drv_work *work)
{
	struct drv_qp *qp = container_of(work, struct drv_qp, error_work);
	struct drv_notifications notifications = { 0 };

	lock_acquire(&qp->modify_lock);

	int event = atomic_exchange(&qp->failure_event, DRV_NO_EVENT);

	if (atomic_exchange(&qp->failed_epoch, 0) == qp->epoch)
		drv_qp_handle_error(qp, &notifications);
	else
		event = DRV_NO_EVENT;
	lock_release(&qp->modify_lock);
	drv_qp_deliver_notifications(qp, &notifications, event);
	drv_object_put(qp->device, &qp->object);
}

void drv_qp_error_init(struct drv_qp *qp)
{
	qp->failure_event = DRV_NO_EVENT;
	drv_work_init(&qp->error_work, &qp->object, run_error_work);
}

void drv_qp_schedule_error(struct drv_qp *qp, uint32_t epoch, int event)
{
	if (event != DRV_NO_EVENT)
		qp->failure_event = event;
	qp->failed_epoch = epoch;
	drv_work_queue(qp->device, &qp->error_work);
}
