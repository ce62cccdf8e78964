/* --check: QPs that disagree with their peers, and requests that only a retry saved. */
#include "nic/check.h"

#include "diag/misuse.h"
#include "ib/timeout_cause.h"

/* The device does not know the program's call sites. */
#define REPORT(type, ...) \
	misuse_at(type, (struct misuse_site){ 0 }, (struct misuse_site){ 0 }, __VA_ARGS__)

/* RoCE carries neither the peer's path MTU nor its limits, so a peer on another host is skipped. */
static bool is_checked(const struct nic_qp *qp)
{
	return !qp->is_remote && !qp->is_gsi && check_option_is_on();
}

void nic_check_mtu(const struct nic_qp *qp, const struct packet *packet)
{
	if (is_checked(qp))
		REPORT(MISUSE_MTU_MISMATCH,
		       "QP %u has a path_mtu of %u bytes, and its peer, QP %u, of %u; a message "
		       "longer than the smaller one fails",
		       qp->qpn, 1U << qp->mtu_log2, qp->attr.dest_qp_num, 1U << packet->mtu_log2);
}

/*
 * Notes a READ that has finished, and returns how many an adapter would have had outstanding.
 *
 * On this device a READ may finish before the next is posted, which it would not do on an adapter.
 * So a signaled READ counts as outstanding until the program polls a completion, or the requester
 * sends a fenced WQE.
 */
static uint32_t note_finished_read(struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	struct nic_requester *requester = &qp->requester;
	uint32_t polled = load_relaxed(qp->send_cq.cq->polled);

	if (polled != requester->polled_at_last_read)
		requester->unpolled_reads = 0;
	requester->polled_at_last_read = polled;

	uint32_t outstanding = requester->unpolled_reads + requester->reads;

	requester->unpolled_reads += wqe->signaled;
	return outstanding;
}

void nic_check_read_depth(struct nic_qp *qp, const struct hw_send_wqe *wqe, uint32_t limit)
{
	if (!is_checked(qp))
		return;

	bool is_exceeded = note_finished_read(qp, wqe) > limit;

	REPORT(is_exceeded ? MISUSE_READ_DEPTH_EXCEEDED : MISUSE_READ_DEPTH_MISMATCH,
	       "QP %u has a max_rd_atomic of %u, but its peer, QP %u, a max_dest_rd_atomic of only "
	       "%u%s",
	       qp->qpn, qp->attr.max_rd_atomic, qp->attr.dest_qp_num, limit,
	       is_exceeded ? ", and more READs and atomics than that were posted at once" : "");
}

void nic_check_retried(const struct nic_qp *qp)
{
	const struct nic_requester *requester = &qp->requester;
	enum timeout_kind cause = timeout_kind_of(requester->timeout_cause);

	if (!is_checked(qp))
		return;
	/* An rnr_retry of 7 uses up no retries, and programs rely on it for flow control. */
	if (requester->rnr_retries_left < qp->attr.rnr_retry)
		REPORT(MISUSE_LATE_RECEIVE,
		       "QP %u: a request found no receive posted at its peer, QP %u, and only a "
		       "retry saved it; rnr_retry is %u, so a slower peer makes it fail",
		       qp->qpn, qp->attr.dest_qp_num, qp->attr.rnr_retry);
	/*
	 * Both causes mean that the request found the peer's QP before RTR. With TIMEOUT_TOO_EARLY,
	 * that QP has reached RTR since.
	 */
	if (cause == TIMEOUT_TOO_EARLY || cause == TIMEOUT_STATE)
		REPORT(MISUSE_EARLY_REQUEST,
		       "QP %u: a request arrived before its peer, QP %u, was in RTR, and only a "
		       "retry saved it",
		       qp->qpn, qp->attr.dest_qp_num);
}
