/* Writes the messages that explain a failed completion or a refused post. */
#include "driver/explain.h"

#include <errno.h>
#include <inttypes.h>

#include "fault/words.h"
#include "os/thread.h"
#include "util/clock.h"

static const char *name_of(enum ibv_wc_status status)
{
	const struct fault_status *statuses = fault_statuses.entries;

	return status < fault_statuses.count ? statuses[status].verbs_name : "GENERAL_ERR";
}

static const char *why_it_flushes(const struct drv_qp *qp)
{
	if (qp->device->failed)
		return "the device has failed";
	return qp->was_stopped ? "the QP was moved to ERR, by ibv_modify_qp or a disconnect"
	                       : "the QP has met an error";
}

void drv_explain_failed_wr(const struct ibv_wc *wc)
{
	explain_set_facts((struct error_facts){ .qpn = wc->qp_num });
	explain(EXPLAIN_COMPLETION,
	        "QP %u: the %s with wr_id %#" PRIx64 " completed with IBV_WC_%s (vendor_err %#x)",
	        wc->qp_num, wc->opcode & IBV_WC_RECV ? "receive" : "send", wc->wr_id,
	        name_of(wc->status), wc->vendor_err);
}

void drv_explain_completion(struct drv_qp *qp, const struct ibv_wc *wc)
{
	uint32_t epoch = qp->epoch;

	if (qp->is_gsi)
		return;
	if (wc->status != IBV_WC_WR_FLUSH_ERR) {
		drv_explain_failed_wr(wc);
		return;
	}
	if (load_relaxed(&qp->explained_epoch) == epoch ||
	    atomic_exchange(&qp->explained_epoch, epoch) == epoch)
		return;
	explain_set_facts((struct error_facts){
		.qpn = qp->qpn, .is_self_inflicted = qp->was_stopped && !qp->device->failed });
	explain(EXPLAIN_COMPLETION, "QP %u: its WRs complete with IBV_WC_WR_FLUSH_ERR, since %s",
	        qp->qpn, why_it_flushes(qp));
}

bool drv_is_in_range(const char *name, uint32_t value, uint32_t lowest, uint32_t highest)
{
	if (value >= lowest && value <= highest)
		return true;
	if (lowest == highest)
		explain_keep_reason(EINVAL, "%s is %d, and must be %u", name, (int)value, lowest);
	else
		explain_keep_reason(EINVAL, "%s is %d, and must be %u to %u", name, (int)value,
		                    lowest, highest);
	return false;
}

void drv_explain_full_queue(const struct drv_queue *queue)
{
	const struct drv_qp *qp = queue->qp;

	if (queue == &qp->receives)
		explain_keep_reason(ENOMEM,
		                    "the receive queue of QP %u is full, with a max_recv_wr of %u",
		                    qp->qpn, queue->depth);
	else
		explain_keep_reason(ENOMEM,
		                    "the send queue of QP %u is full, with a max_send_wr of %u; a "
		                    "WR keeps its place until its completion is polled, or if it "
		                    "is unsignaled, a later WR's",
		                    qp->qpn, queue->depth);
}

void drv_explain_closed_queue(const struct drv_queue *queue)
{
	const struct drv_qp *qp = queue->qp;

	if (qp->type == IBV_QPT_XRC_RECV)
		explain_keep_reason(EINVAL, "QP %u is an XRC receive QP, which takes no WRs",
		                    qp->qpn);
	else if (qp->type == IBV_QPT_XRC_SEND && queue == &qp->receives)
		explain_keep_reason(EINVAL, "QP %u is an XRC send QP, which takes no receives",
		                    qp->qpn);
	else if (queue == &qp->sends)
		explain_keep_reason(EINVAL,
		                    "QP %u has not reached RTS, and takes no sends before that",
		                    qp->qpn);
	else if (qp->srq)
		explain_keep_reason(EINVAL, "QP %u uses an SRQ, so post with ibv_post_srq_recv",
		                    qp->qpn);
	else
		explain_keep_reason(EINVAL, "QP %u is in RESET, and takes no receives before INIT",
		                    qp->qpn);
}

void drv_stamp_empty_poll(struct cq_counters *counters, uint64_t count)
{
	uint64_t now_ns = clock_coarse_ns();

	if (count == EMPTY_POLLS_PER_STAMP) {
		store_relaxed(&counters->first_empty_ns, now_ns);
		store_relaxed(&counters->poller, thread_id());
	}
	store_relaxed(&counters->last_empty_ns, now_ns);
}
