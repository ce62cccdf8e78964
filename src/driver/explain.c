#include "driver/explain.h"

#include <inttypes.h>

#include "fault/words.h"
#include "util/clock.h"
#include "util/thread.h"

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

void drv_explain_completion(struct drv_qp *qp, const struct ibv_wc *wc)
{
	const char *side = wc->opcode & IBV_WC_RECV ? "receive" : "send";
	uint32_t epoch = qp->epoch;

	if (qp->is_gsi)
		return;
	if (wc->status != IBV_WC_WR_FLUSH_ERR)
		explain(EXPLAIN_COMPLETION,
		        "QP %u: the %s with wr_id %#" PRIx64
		        " completed with IBV_WC_%s (vendor_err %#x)",
		        qp->qpn, side, wc->wr_id, name_of(wc->status), wc->vendor_err);
	else if (load_relaxed(&qp->explained_epoch) != epoch &&
	         atomic_exchange(&qp->explained_epoch, epoch) != epoch)
		explain(EXPLAIN_COMPLETION,
		        "QP %u: its WRs complete with IBV_WC_WR_FLUSH_ERR, since %s", qp->qpn,
		        why_it_flushes(qp));
}

void drv_stamp_empty_poll(struct cq_ledger *ledger, uint64_t count)
{
	uint64_t now_ns = clock_coarse_ns();

	if (count == EMPTY_POLLS_PER_STAMP) {
		store_relaxed(&ledger->first_empty_ns, now_ns);
		store_relaxed(&ledger->poller, thread_id());
	}
	store_relaxed(&ledger->last_empty_ns, now_ns);
}
