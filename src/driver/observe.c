/* Passes each post and retirement of an observed queue on to its observers. See observe.h. */
#include "driver/observe.h"

#include "diag/timeline.h"
#include "driver/qp.h"
#include "driver/srq.h"

static uint32_t next_slot(const struct drv_queue *queue)
{
	return (uint32_t)load_relaxed(&queue->producer) & queue->mask;
}

static void note_on_queue(const struct drv_queue *queue, struct step step)
{
	if (!timeline_is_on())
		return;
	step.object = STEP_OF_QP;
	step.number = queue->qp->qpn;
	step.is_receive = queue == &queue->qp->receives;
	timeline_add(step);
}

void drv_observe_send(struct drv_queue *sends, const struct ibv_send_wr *wr, uint32_t length)
{
	bool is_signaled = sends->qp->signal_all || (wr->send_flags & IBV_SEND_SIGNALED);

	if (sends->check)
		check_posted_send(sends->check, next_slot(sends), wr);
	note_on_queue(sends, (struct step){ .type = STEP_POST,
	                                    .code = (uint8_t)wr->opcode,
	                                    .value = wr->wr_id,
	                                    .slot = next_slot(sends),
	                                    .length = length,
	                                    .is_unsignaled = !is_signaled });
}

void drv_observe_receive(struct drv_queue *receives, const struct ibv_recv_wr *wr)
{
	if (receives->check)
		check_posted_receive(receives->check, next_slot(receives), wr);
	note_on_queue(receives, (struct step){ .type = STEP_POST,
	                                       .value = wr->wr_id,
	                                       .slot = next_slot(receives) });
}

void drv_observe_retire(struct drv_queue *queue, enum wr_outcome outcome, const struct ibv_wc *wc)
{
	uint32_t slot = (uint32_t)load_relaxed(&queue->consumer) & queue->mask;

	if (queue->check)
		check_retire(queue->check, slot, outcome);
	if (wc)
		note_on_queue(queue, (struct step){ .type = STEP_COMPLETION,
		                                    .code = (uint8_t)wc->status,
		                                    .value = wc->wr_id,
		                                    .slot = slot });
}

void drv_observe_discard(struct drv_queue *queue, uint32_t count)
{
	bool has_failed = queue->flushing || queue->cq->device->failed;

	check_queue_clear(queue->check, has_failed ? OUTCOME_FLUSHED : OUTCOME_DISCARDED);
	if (count)
		note_on_queue(queue, (struct step){ .type = STEP_DISCARD,
		                                    .code = queue->qp->is_being_destroyed,
		                                    .value = count });
}

void drv_observe_srq_receive(struct drv_srq *srq, uint32_t slot, const struct ibv_recv_wr *wr)
{
	if (srq->check)
		check_posted_receive(srq->check, slot, wr);
	TIMELINE_NOTE(.type = STEP_POST, .object = STEP_OF_SRQ, .number = srq->id,
	              .value = wr->wr_id, .slot = slot, .is_receive = true);
}

void drv_observe_srq_retire(struct drv_srq *srq, uint32_t slot, enum wr_outcome outcome)
{
	/* The status of a failure is not known here. The diagnostic log has it. */
	static const uint8_t statuses[OUTCOME_COUNT] = {
		[OUTCOME_FAILED] = IBV_WC_GENERAL_ERR, [OUTCOME_FLUSHED] = IBV_WC_WR_FLUSH_ERR
	};

	if (srq->check)
		check_retire(srq->check, slot, outcome);
	if (outcome != OUTCOME_DISCARDED)
		TIMELINE_NOTE(.type = STEP_COMPLETION, .object = STEP_OF_SRQ, .number = srq->id,
		              .code = statuses[outcome], .value = srq->slots[slot].wr_id,
		              .slot = slot, .is_receive = true);
}
