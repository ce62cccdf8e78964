/* Translates the device's CQEs and QP events into the guest's. See qp.h. */
#include <assert.h>

#include "fault/points.h"
#include "fault/words.h"
#include "mana/cq.h"
#include "mana/function.h"
#include "mana/qp.h"

static struct mana_work *oldest_work(const struct mana_qp_queue *queue)
{
	return queue->retired == queue->fetched ? NULL : mana_work_at(queue, queue->retired);
}

static struct mana_work *retire(struct mana_qp_queue *queue, enum wr_outcome outcome)
{
	struct mana_work *work = oldest_work(queue);

	assert(work);
	queue->retired++;
	queue->wq.oldest = work->end;
	if (outcome == OUTCOME_COMPLETED && !work->is_signaled)
		outcome = OUTCOME_SILENT;
	if (queue->totals)
		counters_add(&queue->totals->outcomes[outcome], 1);
	return work;
}

void mana_queue_abandon(struct mana_qp_queue *queue, enum wr_outcome outcome)
{
	while (oldest_work(queue))
		retire(queue, outcome);
}

static void report_progress(struct mana *mana, struct mana_qp *qp)
{
	if (!qp->is_psn_armed || psn_before(qp->done_psn, qp->armed_psn) || qp->sends.has_failed)
		return;
	qp->is_psn_armed = false;
	mana_wq_complete(
		mana, &qp->sends.wq,
		&(union mana_cqe){ .send = { .type = HW_CQE_PROGRESS, .psn = qp->done_psn } });
}

void mana_qp_arm_psn(struct mana *mana, struct mana_qp *qp, uint32_t psn)
{
	if (!mana->hw || mana_qp_state(qp) < IBV_QPS_RTS)
		return;
	qp->armed_psn = psn;
	qp->is_psn_armed = true;
	report_progress(mana, qp);
}

/* A WQE with a wrong PSN fails, so each one that is done starts where the last one ended. */
static void retire_sends_through(struct mana_qp *qp, uint32_t psn)
{
	while (qp->done_psn != psn && oldest_work(&qp->sends)) {
		const struct mana_work *work = retire(&qp->sends, OUTCOME_COMPLETED);

		qp->response_buffers.oldest = work->response_buffer_end;
		qp->done_psn = work->last_psn;
	}
}

/* The CQE is for the queue's oldest WQE. `wq` is the ring that it names. */
static void write_error(struct mana *mana, const struct mana_qp *qp, struct mana_qp_queue *queue,
                        const struct mana_wq *wq, enum hw_error error)
{
	union mana_cqe cqe = { .send = { .type = HW_CQE_ERROR,
		                         .vendor_error = error & HW_ERR_UNKNOWN,
		                         .position = qp->type == IBV_QPT_RC ? 0 : queue->wq.oldest,
		                         .psn = psn_add(qp->done_psn, 1) } };

	mana_wq_complete(mana, wq, &cqe);
	if (oldest_work(queue))
		retire(queue,
		       error == HW_ERR_RX_NOT_EMPTY_ON_DISABLE ? OUTCOME_FLUSHED : OUTCOME_FAILED);
}

static void fail_queue(struct mana *mana, const struct mana_qp *qp, struct mana_qp_queue *queue,
                       const struct mana_wq *wq, enum hw_error error)
{
	write_error(mana, qp, queue, wq, error);
	mana_queue_abandon(queue, OUTCOME_FLUSHED);
	queue->has_failed = true;
}

static bool owes_cqe(const struct mana_qp_queue *queue)
{
	return !queue->has_failed &&
	       (queue->wq.oldest != queue->wq.producer || queue->wq.health != MANA_WQ_SOUND);
}

/* `gsi-lost` raises no event, so the QP's status, from its last command, may not show it. */
static bool is_lost(const struct mana *mana, const struct mana_qp *qp)
{
	return qp->is_gsi &&
	       faults_conditions(mana->backend->faults, mana->backend->spec).gsi_lost_by;
}

void mana_qp_flush(struct mana *mana, struct mana_qp *qp, enum hw_error receive_error)
{
	if (mana_qp_state(qp) != IBV_QPS_ERR || qp->status.withholds_flush || is_lost(mana, qp))
		return;
	if (owes_cqe(&qp->sends))
		fail_queue(mana, qp, &qp->sends, &qp->sends.wq, HW_ERR_RX_NOT_EMPTY_ON_DISABLE);
	if (owes_cqe(&qp->receives))
		fail_queue(mana, qp, &qp->receives, &qp->receives.wq, receive_error);
}

/* A UD QP is now in SQE, and its later sends wait for the driver to move it back to RTS. */
static void on_send_error(struct mana *mana, struct mana_qp *qp, uint32_t queue,
                          const struct hw_cqe_body *cqe)
{
	if (qp->type == IBV_QPT_RC)
		retire_sends_through(qp, psn_previous(cqe->psn));

	const struct mana_work *work = oldest_work(&qp->sends);
	enum hw_error error = work->error ? work->error : cqe->vendor_error;

	if (qp->type == IBV_QPT_UD && work->error != HW_ERR_TX_CORRUPTED_WQE)
		write_error(mana, qp, &qp->sends, &qp->sends.wq, error);
	else
		fail_queue(mana, qp, &qp->sends,
		           queue & HW_CQE_IS_SQ ? &qp->sends.wq : &qp->response_buffers, error);
}

static void on_send(struct mana *mana, struct mana_qp *qp, const struct hw_cqe_body *cqe)
{
	if (cqe->type == HW_CQE_PROGRESS) {
		retire_sends_through(qp, cqe->psn);
		report_progress(mana, qp);
		return;
	}

	const struct mana_work *work = retire(&qp->sends, OUTCOME_COMPLETED);

	/* On UC too, the provider finds the WQE of an error CQE by its PSN. */
	qp->done_psn = work->last_psn;
	if (work->is_signaled)
		mana_wq_complete(mana, &qp->sends.wq,
		                 &(union mana_cqe){ .send = { .type = HW_CQE_DATAGRAM,
		                                              .position = work->position } });
}

static void on_receive(struct mana *mana, struct mana_qp *qp, const struct hw_cqe_body *cqe)
{
	const struct mana_work *work = retire(&qp->receives, OUTCOME_COMPLETED);

	if (!qp->is_gsi)
		mana_count_wr(&mana->places, false, FAULT_OP_RECV);
	mana_wq_complete(mana, &qp->receives.wq,
	                 &(union mana_cqe){ .receive = { .type = cqe->type,
	                                                 .length = cqe->length,
	                                                 .source_qpn = cqe->source_qpn,
	                                                 .immediate = cqe->immediate,
	                                                 .position = work->position } });
}

static void translate(struct mana *mana, struct mana_qp *qp, uint32_t queue,
                      const struct hw_cqe_body *cqe)
{
	bool is_send =
		(queue & HW_CQE_IS_SQ) || (queue & HW_SUBTYPE_MASK) == HW_RQ_RESPONSE_BUFFERS;

	if (cqe->type != HW_CQE_ERROR)
		(is_send ? on_send : on_receive)(mana, qp, cqe);
	else if (is_send)
		on_send_error(mana, qp, queue, cqe);
	else
		fail_queue(mana, qp, &qp->receives, &qp->receives.wq, cqe->vendor_error);
}

/* The private CQ is always armed, so that the device says when there is more. */
void mana_qp_poll(struct mana *mana, struct mana_qp *qp)
{
	struct mana_private_cq *cq = &qp->cq;
	uint32_t head = load_relaxed(&cq->head);

	if (!mana->hw)
		return;
	for (;; head++) {
		const struct hw_cqe *entry = &cq->entries[head & (cq->count - 1)];
		uint32_t word = load_acquire(&entry->queue_and_owner);

		if (hw_entry_state(word, head, cq->count) != HW_ENTRY_NEW)
			break;
		translate(mana, qp, word & ~HW_OWNER_MASK, &entry->body);
		store_release(&cq->polled, load_relaxed(&cq->polled) + entry->body.completions);
	}
	store_release(&cq->head, head);
	mana->hw->doorbell(mana->hw, HW_DOORBELL_CQ,
	                   hw_index_doorbell(cq->id, head, cq->count) | HW_DOORBELL_ARM);
	mana->hw->progress(mana->hw, HW_ALL_ENGINES, HW_BEFORE_SLEEP);
}

/*
 * MANA has one QP event. It charges a peer's bad request to the oldest receive, so the event is
 * raised for that only if there is none.
 */
void mana_qp_on_event(struct mana *mana, struct mana_qp *qp, enum hw_eqe_type event)
{
	enum hw_error error = event == HW_EQE_QP_ACCESS_ERROR    ? HW_ERR_RX_ATB_RKEY_MISCONFIG
	                      : event == HW_EQE_QP_REQUEST_ERROR ? HW_ERR_RX_OP_REQ
	                                                         : HW_OK;

	if (mana_qp_command(mana, qp, &(struct hw_command){ .opcode = HW_QUERY_QP }))
		return;
	mana_qp_poll(mana, qp);
	if (mana_qp_state(qp) == IBV_QPS_SQE && qp->sends.has_failed)
		mana_qp_stop(mana, qp);
	if (event == HW_EQE_QP_FATAL || (error && !owes_cqe(&qp->receives)))
		mana_eq_write(mana, mana->adapter.fatal_eq, MANA_EQE_QP_FATAL, mana_qp_number(qp));
	mana_qp_flush(mana, qp, error ? error : HW_ERR_RX_NOT_EMPTY_ON_DISABLE);
}

static unsigned print_queue(const struct mana_qp *qp, const struct mana_qp_queue *queue,
                            const char *what, FILE *stream)
{
	uint32_t count = queue->fetched - queue->retired;

	if (!queue->has_failed)
		count += mana_wq_count_unfetched(&queue->wq);
	if (count)
		(void)fprintf(stream, "QP %u, in %s, had %u %s%s with no completion\n",
		              mana_qp_number(qp), fault_state_name(mana_qp_state(qp)), count, what,
		              plural(count));
	return count != 0;
}

/* The GSI QP always has receives, and nobody waits for them. */
unsigned mana_qp_print_owed(const struct mana_qp *qp, FILE *stream)
{
	unsigned lines = print_queue(qp, &qp->sends, "send", stream);

	return lines + (qp->is_gsi ? 0 : print_queue(qp, &qp->receives, "receive", stream));
}
