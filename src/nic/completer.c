/* Handles ACKs, NAKs, READ and atomic responses and timeouts, and writes the CQEs of sends. */
#include "nic/completer.h"

#include <assert.h>

#include "nic/check.h"
#include "nic/direct.h"
#include "nic/dispatch.h"
#include "nic/explain.h"
#include "nic/fault/wqe_error.h"
#include "nic/mmq.h"
#include "nic/timeout.h"

enum {
	RNR_RETRY_FOREVER = 7,
	WINDOW_AFTER_LOSS = 8,
	STALL_CHECK_NS = 100000000, /* the longest wait before the peer is checked for a stall */
	MAX_PROBE_BACKOFF = 7,      /* doublings of a millisecond */
};

static const struct hw_send_wqe *oldest_wqe(const struct nic_qp *qp)
{
	return hw_ring_at(&qp->requests.ring, qp->requester.oldest);
}

static uint32_t end_psn(const struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	return psn_add(wqe->psn, psn_count(wqe->header.length, qp->mtu_log2));
}

static void retire_oldest(struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	struct nic_requester *requester = &qp->requester;
	uint32_t end = requester->oldest + hw_wqe_bytes(&wqe->header);

	assert(requester->oldest != requester->unstarted);
	/*
	 * Keep the search for fault tags (see fault/tag.h) off retired WQEs. Nothing else advances
	 * that search until there is a fault rule, and by then the driver may have overwritten this
	 * WQE.
	 */
	if (requester->next_tag_position == requester->oldest)
		requester->next_tag_position = end;
	requester->oldest = end;
	requester->done++;
	nic_requester_check_drained(qp);
}

void nic_completer_finish_unreliable(struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	struct nic_completion completion = {
		.queue = qp->qpn | REQUEST_QUEUE,
		.body = { .type = HW_CQE_DATAGRAM, .wqe = qp->requester.oldest, .completions = 1 },
	};

	if (wqe->signaled)
		nic_complete(&qp->send_cq, &completion);
	retire_oldest(qp, wqe);
}

static void write_progress_cqe(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;
	struct nic_completion completion = {
		.queue = qp->qpn | REQUEST_QUEUE,
		.body = {
			.type = HW_CQE_PROGRESS,
			.psn = psn_previous(requester->done_psn),
			.completions = requester->unreported,
		},
	};

	requester->unreported = 0;
	requester->reported_psn = requester->done_psn;
	nic_complete(&qp->send_cq, &completion);
}

void nic_completer_report(struct nic_qp *qp)
{
	if (qp->requester.unreported)
		write_progress_cqe(qp);
}

void nic_completer_fail(struct nic_qp *qp, uint32_t queue, enum hw_error error)
{
	struct nic_requester *requester = &qp->requester;
	struct nic_completion completion = {
		.queue = qp->qpn | queue,
		.solicited = true,
		.body = {
			.type = HW_CQE_ERROR,
			.vendor_error = (uint16_t)error,
			.wqe = queue == (HW_CQE_IS_SQ | HW_SQ_MEMORY) ? requester->memory_op_next : requester->oldest,
			.psn = requester->done_psn,
			.completions = requester->unreported + 1,
		},
	};

	assert(qp->attr.qp_state == IBV_QPS_RTS || qp->attr.qp_state == IBV_QPS_SQD);
	if (queue != (HW_CQE_IS_SQ | HW_SQ_MEMORY))
		nic_explain_request(qp, error);
	nic_count_send_error(qp, error);
	/* The error CQE's PSN also reports the WQEs that succeeded before it. */
	requester->unreported = 0;
	if (!nic_complete(&qp->send_cq, &completion)) {
		nic_qp_fail(qp, HW_EQE_QP_FATAL);
	} else if (qp->transport == PACKET_RC) {
		nic_qp_fail(qp, HW_EQE_QP_STOPPED);
	} else {
		nic_qp_stop_sending(qp);
		qp->attr.qp_state = IBV_QPS_SQE;
		qp->attr.sq_draining = 0;
		nic_notify(qp->engine, &qp->notifier, HW_EQE_QP_STOPPED);
	}
}

static void finish_oldest(struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	struct nic_requester *requester = &qp->requester;

	requester->done_psn = requester->unacked_psn;
	requester->placed_bytes = 0;
	requester->unreported += wqe->signaled;
	if (hw_wqe_has_response_data(wqe->type))
		requester->oldest_response_buffer += hw_wqe_bytes(
			hw_ring_at(&qp->response_buffers.ring, requester->oldest_response_buffer));
	requester->reads -= hw_wqe_needs_response(wqe->type);
	retire_oldest(qp, wqe);
	/* The driver can match a PSN only if it is less than 2^23 past the last one reported. */
	if (psn_distance(requester->reported_psn, requester->done_psn) >= HW_PROGRESS_PSNS)
		write_progress_cqe(qp);
}

/* The peer has accepted the oldest WQE up to `psn`, which is at most its end. */
static void move_forward(struct nic_qp *qp, const struct hw_send_wqe *wqe, uint32_t psn)
{
	struct nic_requester *requester = &qp->requester;

	if (unlikely(qp->is_remote)) /* the peer is on another host */
		nic_flow_on_progress(qp, psn);
	else
		requester->window =
			min_u32(requester->window + psn_distance(requester->unacked_psn, psn),
		                NIC_MAX_WINDOW);
	if (unlikely(requester->is_stalled)) {
		nic_check_retried(qp);
		nic_end_stall(qp);
	}
	requester->was_answered = true;
	requester->unacked_psn = psn;
	requester->has_resent &= psn != requester->unsent_psn;
	requester->progress_epoch++;
	requester->retries_left = qp->attr.retry_cnt;
	requester->rnr_retries_left = qp->attr.rnr_retry;
	requester->is_retransmitting = requester->is_delayed = false;
	if (unlikely(timer_is_running(&requester->fault_timer)))
		timer_stop(&qp->engine->timers, &requester->fault_timer);
	if (unlikely(requester->awaits_rnr_timer)) {
		requester->awaits_rnr_timer = false;
		timer_stop(&qp->engine->timers, &requester->retry_timer);
	}
	if (psn == end_psn(qp, wqe) && !nic_has_wqe_error(qp, requester->oldest))
		finish_oldest(qp, wqe);
	/*
	 * A late response to an earlier attempt has acknowledged more than this attempt has sent,
	 * so resume at the first unacknowledged PSN, which is now ahead (IBA 9.7.6.1.1).
	 */
	if (psn_before(requester->next_psn, psn))
		nic_requester_go_back(qp);
	else if (requester->next != requester->posted || nic_has_memory_ops(qp) ||
	         requester->wqe_error.error)
		nic_qp_wake(qp);
}

/*
 * A response acknowledges every request before its PSN. Returns false if those include a READ or an
 * atomic, whose own response must then have been lost. That is an implied NAK (IBA 9.7.5.1.2).
 */
static bool accept_up_to(struct nic_qp *qp, uint32_t psn)
{
	while (qp->requester.unacked_psn != psn) {
		const struct hw_send_wqe *wqe = oldest_wqe(qp);
		uint32_t end = end_psn(qp, wqe);

		if (hw_wqe_needs_response(wqe->type))
			return false;
		move_forward(qp, wqe, psn_before(psn, end) ? psn : end);
	}
	return true;
}

/*
 * Retransmits from the oldest unacknowledged PSN, or fails the WQE if no retry is left. Timeouts
 * and sequence errors share one retry counter (IBA 9.7.6.1.2, 9.7.6.1.3).
 */
static void retry(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;

	if (requester->retries_left == 0) {
		nic_completer_fail(qp, REQUEST_QUEUE, HW_ERR_TX_RETRY_LIMIT_EXCEEDED);
		return;
	}
	requester->retries_left--;
	requester->early_by_ns = 0;
	nic_note_stall(qp, STALL_NO_ANSWER, nic_now_ns(qp->engine));
	if (qp->is_remote)
		nic_flow_on_loss(qp);
	else
		requester->window = WINDOW_AFTER_LOSS;
	requester->is_retransmitting = requester->is_delayed = true;
	timer_stop(&qp->engine->timers, &requester->retry_timer);
	nic_requester_go_back(qp);
}

static void retry_after_timeout(struct nic_qp *qp)
{
	nic_count(qp, COUNT_ACK_TIMEOUTS);
	retry(qp);
}

/* `counter` is COUNT_SEQUENCE_NAKS for a NAK, and COUNT_IMPLIED_NAKS for an implied one. */
static void on_sequence_error(struct nic_qp *qp, enum port_counter counter)
{
	nic_count(qp, counter);
	if (!qp->requester.is_retransmitting && !qp->requester.awaits_rnr_timer)
		retry(qp);
}

/*
 * Decodes the RNR NAK timer field (IBA 9.7.5.2.8). From code 1 on, the delays are 10, 20, 30, 40,
 * 60, 80 and 120 us, doubling every second step. Code 0 is the longest.
 */
static uint64_t rnr_delay_ns(unsigned code)
{
	if (code == 1)
		return 10 * NS_PER_US;
	if (code == 0)
		code = 32;
	return ((code % 2 ? 15 : 10) * NS_PER_US) << (code / 2);
}

/*
 * The peer had no receive posted. Waits for the delay that the peer asks for, and then retransmits.
 * An rnr_retry of 7 means no limit (IBA 9.7.5.2.8).
 */
static void on_rnr_nak(struct nic_qp *qp, unsigned timer_code)
{
	struct nic_requester *requester = &qp->requester;

	nic_count(qp, COUNT_RNR_NAKS);
	if (requester->awaits_rnr_timer)
		return;
	if (qp->attr.rnr_retry != RNR_RETRY_FOREVER && requester->rnr_retries_left-- == 0) {
		nic_completer_fail(qp, REQUEST_QUEUE, HW_ERR_RX_RNR_NAK);
		return;
	}
	requester->retries_left = qp->attr.retry_cnt;
	nic_note_stall(qp, STALL_NO_RECEIVE, nic_now_ns(qp->engine));
	requester->window = 1;
	requester->flow.tail_probes = 0;
	requester->awaits_rnr_timer = requester->is_delayed = true;
	nic_requester_go_back(qp);
	nic_start_timer(qp->engine, &requester->retry_timer, rnr_delay_ns(timer_code));
}

/* Only an RNR NAK or a PSN sequence error is retried. Any other NAK fails the WQE (IBA 9.9.2.2). */
static void on_nak(struct nic_qp *qp, const struct packet *nak)
{
	uint8_t syndrome = nak->syndrome;

	qp->requester.nak_reason = nak_reason_unpack(nak);
	if ((syndrome & SYNDROME_KIND_MASK) == SYNDROME_RNR)
		on_rnr_nak(qp, syndrome & SYNDROME_CODE_MASK);
	else if (syndrome == SYNDROME_SEQUENCE)
		on_sequence_error(qp, COUNT_SEQUENCE_NAKS);
	else if (syndrome == SYNDROME_INVALID_REQUEST)
		nic_completer_fail(qp, REQUEST_QUEUE, HW_ERR_RX_INVALID_REQ_NAK);
	else if (syndrome == SYNDROME_ACCESS)
		nic_completer_fail(qp, REQUEST_QUEUE, HW_ERR_RX_REMOTE_ACCESS_NAK);
	else if (syndrome == SYNDROME_OPERATION)
		nic_completer_fail(qp, REQUEST_QUEUE, HW_ERR_RX_REMOTE_OP_NAK);
}

struct nic_sgl nic_completer_response_buffer(const struct nic_qp *qp)
{
	const struct hw_recv_wqe *response_buffer =
		hw_ring_at(&qp->response_buffers.ring, qp->requester.oldest_response_buffer);

	return (struct nic_sgl){
		.ring = &qp->response_buffers.ring,
		.position =
			qp->requester.oldest_response_buffer + (uint32_t)sizeof(*response_buffer),
		.count = response_buffer->header.sge_count,
		.pd = qp->pd,
	};
}

void nic_completer_accept_placed(struct nic_qp *qp, const struct hw_send_wqe *wqe, uint32_t length)
{
	qp->requester.placed_bytes = qp->requester.next_offset + length;
	nic_requester_advance(qp, wqe, length);
	move_forward(qp, wqe, qp->requester.next_psn);
	nic_completer_report(qp);
}

static void on_empty_response(struct nic_qp *qp, const struct hw_send_wqe *wqe,
                              const struct packet *packet)
{
	if (packet->opcode != PACKET_READ_RESPONSE)
		return;
	if (packet->length || !(packet->flags & PACKET_LAST)) {
		nic_completer_fail(qp, REQUEST_QUEUE, HW_ERR_RX_READRESP_LEN_MISMATCH);
		return;
	}
	qp->requester.flow.outstanding_reads--;
	move_forward(qp, wqe, end_psn(qp, wqe));
}

/* Handles a READ or atomic response that has the expected PSN. */
static void on_data(struct nic_qp *qp, const struct packet *packet, const void *payload)
{
	const struct hw_send_wqe *wqe = oldest_wqe(qp);

	if (hw_wqe_has_empty_response(wqe->type)) {
		on_empty_response(qp, wqe, packet);
		return;
	}
	if (!hw_wqe_has_response_data(wqe->type) ||
	    (wqe->type == HW_WQE_READ) != (packet->opcode == PACKET_READ_RESPONSE))
		return;

	struct nic_sgl sgl = nic_completer_response_buffer(qp);
	uint32_t offset = psn_distance(wqe->psn, packet->psn) << qp->mtu_log2;
	uint32_t left = nic_qp_read_extent(
		qp, offset,
		nic_length_to_move(qp, qp->requester.oldest, wqe->header.length) - offset);
	bool fits = packet->flags & PACKET_LAST ? packet->length == left : packet->length < left;
	enum hw_error error =
		fits && nic_qp_fits_mtu(qp, packet)
			? nic_scatter(qp->engine, &sgl, offset, payload, packet->length)
			: HW_ERR_RX_READRESP_LEN_MISMATCH;

	if (unlikely(packet->immediate < qp->attr.max_rd_atomic) && (packet->flags & PACKET_LAST))
		nic_check_read_depth(qp, wqe, packet->immediate);
	if (packet->flags & PACKET_LAST)
		qp->requester.flow.outstanding_reads--;
	if (error)
		nic_completer_fail(qp, HW_RQ_RESPONSE_BUFFERS, error);
	else
		move_forward(qp, wqe,
		             psn_add(packet->psn, psn_count(packet->length, qp->mtu_log2)));
}

static bool has_packets_in_flight(const struct nic_requester *requester)
{
	return requester->unacked_psn != requester->next_psn;
}

uint64_t nic_completer_timeout_ns(const struct nic_qp *qp, bool peer_is_gone)
{
	uint64_t timeout = UINT64_C(4096) << qp->attr.timeout;

	return peer_is_gone ? max_u64((uint64_t)((double)timeout *
	                                         qp->engine->faults->options.time_scale),
	                              1)
	                    : timeout;
}

static uint64_t shortest_timeout_ns(const struct nic_qp *qp)
{
	if (qp->attr.timeout == 0)
		return TIME_NEVER;
	return min_u64(nic_completer_timeout_ns(qp, false), nic_completer_timeout_ns(qp, true));
}

static uint64_t unanswered_ns(const struct nic_qp *qp)
{
	return nic_now_ns(qp->engine) - qp->requester.timed_since_ns;
}

/*
 * An echo has shown that packets were lost. If the fault that lost them is over, the time scale
 * brings the first retry forward. The second then waits that much longer, so a request that keeps
 * being lost is sent as often, and fails as late, as with no time scale.
 */
static void retry_if_due(struct nic_qp *qp, bool peer_is_gone)
{
	struct nic_requester *requester = &qp->requester;
	uint64_t timeout_ns = nic_completer_timeout_ns(qp, peer_is_gone);
	uint64_t waited_ns = unanswered_ns(qp);
	bool has_retried = requester->retries_left < qp->attr.retry_cnt;

	if (waited_ns >= timeout_ns + (has_retried && !peer_is_gone ? requester->early_by_ns : 0)) {
		retry_after_timeout(qp);
	} else if (!has_retried && requester->retries_left &&
	           waited_ns >= shortest_timeout_ns(qp) && nic_timeout_fault_is_over(qp)) {
		retry_after_timeout(qp);
		requester->early_by_ns = timeout_ns - waited_ns;
	}
}

/*
 * Handles the answer to a probe; see on_ack_timeout(). A probe carries `progress_epoch` in its PSN
 * field, and its echo returns that, so an echo from before the last progress is ignored.
 */
static void on_echo(struct nic_qp *qp, const struct packet *echo)
{
	struct nic_requester *requester = &qp->requester;
	bool is_gone = (echo->flags & PACKET_GONE) || nic_qp_is_cut_permanently(qp);

	requester->awaits_echo = false;
	/*
	 * PACKET_LAST marks the answer to a PACKET_FAULT: the peer's QP has failed as a cqe-error
	 * rule asked, so our WQE can fail too (see fault/wqe_error.h).
	 */
	if (echo->flags & PACKET_LAST) {
		if (requester->wqe_error.awaits_peer_failure)
			nic_wqe_error_complete(qp);
	} else if (echo->psn == requester->progress_epoch && has_packets_in_flight(requester)) {
		nic_timeout_note_cause(qp, echo);
		retry_if_due(qp, is_gone);
	}
}

void nic_completer_receive(struct nic_qp *qp, const struct packet *packet, const void *payload)
{
	struct nic_requester *requester = &qp->requester;

	if (packet->opcode == PACKET_ECHO) {
		on_echo(qp, packet);
		return;
	}
	/* Drop a duplicate response, or one for a PSN that was never sent (IBA 9.7.6.1). */
	if (psn_distance(requester->unacked_psn, packet->psn) >=
	    psn_distance(requester->unacked_psn, requester->unsent_psn))
		return;

	bool is_ack = packet->opcode == PACKET_ACK && !(packet->syndrome & SYNDROME_KIND_MASK);

	if (!accept_up_to(qp, is_ack ? psn_add(packet->psn, 1) : packet->psn))
		on_sequence_error(qp, COUNT_IMPLIED_NAKS);
	else if (packet->opcode != PACKET_ACK)
		on_data(qp, packet, payload);
	else if (!is_ack)
		on_nak(qp, packet);
	nic_completer_report(qp);
}

/*
 * The timer is left running when a response arrives, so that a busy QP seldom reads the clock. An
 * expiry therefore counts only if `progress_epoch` has not changed since the timer started. With a
 * timeout of 0 nothing is ever retried (IBA 9.7.6.1.3).
 */
void nic_completer_start_timer(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;

	if (timer_is_running(&requester->retry_timer))
		return;
	requester->timed_epoch = requester->progress_epoch;
	requester->probes = 0;
	requester->timed_since_ns = nic_now_ns(qp->engine);
	timer_start(&qp->engine->timers, &requester->retry_timer,
	            requester->timed_since_ns + min_u64(shortest_timeout_ns(qp), STALL_CHECK_NS));
}

/*
 * A live peer on this host may only be slow, or stopped in a debugger. So a timeout sends it a
 * probe, and uses up a retry only when the probe's echo shows that the packets were lost.
 */
static void on_ack_timeout(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;
	struct link *link = qp->engine->link;
	struct link_path *path = nic_qp_path(qp);
	struct packet probe = nic_qp_packet(qp, PACKET_PROBE, requester->progress_epoch);

	nic_timeout_fill_probe(qp, &probe);
	if (!path || !link->ops->is_alive(link, path) ||
	    nic_send_header_only(qp->engine, path, &probe) == LINK_LOST) {
		nic_timeout_note_cause(qp, NULL);
		nic_note_stall(qp, STALL_NO_ANSWER, requester->timed_since_ns);
		if (unanswered_ns(qp) >= nic_completer_timeout_ns(qp, true))
			retry_after_timeout(qp);
		else
			nic_start_timer(qp->engine, &requester->retry_timer,
			                shortest_timeout_ns(qp));
		return;
	}
	if (requester->awaits_echo)
		nic_note_stall(qp, STALL_SLOW_PEER, requester->timed_since_ns);
	requester->awaits_echo = true;
	nic_start_timer(qp->engine, &requester->retry_timer,
	                max_u64(shortest_timeout_ns(qp), NS_PER_MS << requester->probes));
	if (requester->probes < MAX_PROBE_BACKOFF)
		requester->probes++;
}

static void await_ack_timeout(struct nic_qp *qp)
{
	uint64_t timeout_ns = shortest_timeout_ns(qp);
	uint64_t waited_ns = unanswered_ns(qp);

	if (waited_ns >= timeout_ns)
		on_ack_timeout(qp);
	else if (timeout_ns != TIME_NEVER)
		nic_start_timer(qp->engine, &qp->requester.retry_timer, timeout_ns - waited_ns);
}

void nic_completer_on_timer(struct timer *timer)
{
	struct nic_qp *qp = container_of(timer, struct nic_qp, requester.retry_timer);
	struct nic_requester *requester = &qp->requester;

	if (requester->awaits_rnr_timer) {
		requester->awaits_rnr_timer = false;
		nic_qp_wake(qp);
	} else if (!has_packets_in_flight(requester) || !nic_requester_is_running(qp)) {
		return;
	} else if (qp->is_remote) {
		if (nic_flow_on_timer(qp))
			retry_after_timeout(qp);
	} else if (requester->timed_epoch != requester->progress_epoch) {
		nic_completer_start_timer(qp);
	} else if (!nic_direct_take_over(qp)) {
		await_ack_timeout(qp);
	}
}
