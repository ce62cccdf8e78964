/* Works out why a request failed or was dropped, and writes the message that says so. */
#include "nic/explain.h"

#include <inttypes.h>
#include <stdio.h>

#include "diag/explain.h"
#include "hw/mtu.h"
#include "ib/feth.h"
#include "ib/timeout_cause.h"
#include "nic/execute.h"
#include "nic/xrc.h"

enum {
	CAUSE_SIZE = MESSAGE_SIZE / 2,
	EXPLAINED_NO_RECEIVE = 1 << 0,
	EXPLAINED_WRONG_QKEY = 1 << 1,
	EXPLAINED_DROP = 1 << 2,
	EXPLAINED_SHORT_RECEIVE = 1 << 3,
};

#define SAY(...) (void)snprintf(cause, CAUSE_SIZE, __VA_ARGS__)

static const struct operation {
	const char *name;
	const char *noun;
	uint32_t access;
} operations[] = {
	[PACKET_SEND] = { "SEND", "send", 0 },
	[PACKET_WRITE] = { "WRITE", "write", IBV_ACCESS_REMOTE_WRITE },
	[PACKET_READ] = { "READ", "read", IBV_ACCESS_REMOTE_READ },
	[PACKET_COMPARE_SWAP] = { "compare-and-swap", "atomic", IBV_ACCESS_REMOTE_ATOMIC },
	[PACKET_FETCH_ADD] = { "fetch-and-add", "atomic", IBV_ACCESS_REMOTE_ATOMIC },
	[PACKET_ATOMIC_WRITE] = { "one-word ATOMIC WRITE", "write", IBV_ACCESS_REMOTE_WRITE },
	[PACKET_FLUSH] = { "FLUSH", "flush", 0 }, /* its FETH says what access it needs */
};

static const struct operation *operation_of(const struct hw_send_wqe *wqe)
{
	if (hw_wqe_is_send(wqe->type))
		return &operations[PACKET_SEND];
	if (hw_wqe_is_atomic(wqe->type))
		return &operations[wqe->type == HW_WQE_FETCH_ADD ? PACKET_FETCH_ADD
		                                                 : PACKET_COMPARE_SWAP];
	if (hw_wqe_has_empty_response(wqe->type))
		return &operations[wqe->type == HW_WQE_FLUSH ? PACKET_FLUSH : PACKET_ATOMIC_WRITE];
	return &operations[wqe->type == HW_WQE_READ ? PACKET_READ : PACKET_WRITE];
}

/* Describes the first buffer in the list that is at fault. */
static void describe_bad_buffer(const struct nic_keys *keys, const struct nic_sgl *sgl,
                                uint32_t access, char *cause)
{
	for (uint32_t i = 0; i < sgl->count; i++) {
		const struct hw_sge *sge =
			hw_ring_at(sgl->ring, sgl->position + i * (uint32_t)sizeof(*sge));
		struct nak_reason nak_reason = nak_reason_for_key(keys, sgl->pd, 0, sge, access);

		if (nak_reason_describe(&nak_reason,
		                        &(struct nak_reason_subject){ .range = *sge,
		                                                      .access = access,
		                                                      .key = "lkey",
		                                                      .noun = "buffer" },
		                        cause, CAUSE_SIZE))
			return;
	}
}

static void describe_bad_local_buffer(const struct nic_qp *qp, const struct hw_send_wqe *wqe,
                                      char *cause)
{
	bool has_response_data = hw_wqe_has_response_data(wqe->type);
	const struct hw_ring *ring =
		has_response_data ? &qp->response_buffers.ring : &qp->requests.ring;
	uint32_t position =
		has_response_data ? qp->requester.oldest_response_buffer : qp->requester.oldest;
	const struct hw_wqe_header *header = hw_ring_at(ring, position);
	struct nic_sgl sgl = {
		.ring = ring,
		.position = position + (has_response_data ? (uint32_t)sizeof(struct hw_recv_wqe)
		                                          : hw_send_data_offset(wqe->type)),
		.count = header->sge_count,
		.pd = qp->pd,
	};

	describe_bad_buffer(qp->engine->keys, &sgl, has_response_data ? IBV_ACCESS_LOCAL_WRITE : 0,
	                    cause);
}

static void describe_nak(const struct nic_qp *qp, const struct hw_send_wqe *wqe,
                         enum hw_error error, char *cause)
{
	const struct operation *operation = operation_of(wqe);
	struct nak_reason_subject subject = {
		.range = { .address = wqe->remote_address,
		           .key = wqe->key,
		           .length = wqe->header.length },
		.access = operation->access,
		.key = "rkey",
		.noun = operation->noun,
	};
	size_t length = (size_t)snprintf(cause, CAUSE_SIZE,
	                                 "its peer, QP %u, refused it: ", qp->attr.dest_qp_num);

	if (wqe->type == HW_WQE_FLUSH) {
		subject.range.length = wqe->flush_length;
		subject.access = feth_access(wqe->immediate);
	}
	if (nak_reason_describe(&qp->requester.nak_reason, &subject, cause + length,
	                        CAUSE_SIZE - length))
		return;
	if (error == HW_ERR_RX_REMOTE_ACCESS_NAK)
		SAY("its peer, QP %u, gives no such access at 0x%" PRIx64 " with rkey %#x",
		    qp->attr.dest_qp_num, wqe->remote_address, wqe->key);
	else
		SAY("its peer, QP %u, %s", qp->attr.dest_qp_num,
		    error == HW_ERR_RX_INVALID_REQ_NAK
		            ? "found it invalid, or too long for the receive"
		            : "could not carry it out");
}

static uint32_t cause_of_timeout(const struct nic_qp *qp)
{
	return qp->is_remote
	               ? timeout_cause(
				 nic_port_is_cut(qp) ? TIMEOUT_OWN_PORT_CUT : TIMEOUT_OTHER_HOST, 0)
	               : qp->requester.timeout_cause;
}

static void describe_timeout(const struct nic_qp *qp, char *cause)
{
	size_t length = (size_t)snprintf(
		cause, CAUSE_SIZE,
		"its peer, QP %u, did not answer within retry_cnt %u and timeout %u: ",
		qp->attr.dest_qp_num, qp->attr.retry_cnt, qp->attr.timeout);

	timeout_cause_describe(cause_of_timeout(qp), cause + length, CAUSE_SIZE - length);
}

static void find_cause(const struct nic_qp *qp, const struct hw_send_wqe *wqe, enum hw_error error,
                       char *cause)
{
	const struct ibv_qp_attr *attr = &qp->attr;

	switch (error) {
	case HW_ERR_RX_INVALID_REQ_NAK:
	case HW_ERR_RX_REMOTE_ACCESS_NAK:
	case HW_ERR_RX_REMOTE_OP_NAK:
		describe_nak(qp, wqe, error, cause);
		break;
	case HW_ERR_RX_RNR_NAK:
		SAY("its peer, QP %u, has no receive posted, and rnr_retry is only %u (7 means for "
		    "ever)",
		    attr->dest_qp_num, attr->rnr_retry);
		break;
	case HW_ERR_TX_RETRY_LIMIT_EXCEEDED:
		describe_timeout(qp, cause);
		break;
	case HW_ERR_TX_WQE_UNSUPPORTED:
		SAY("a QP of this type cannot do that");
		break;
	case HW_ERR_TX_WQE_LEN:
		SAY("an atomic takes a buffer of exactly 8 bytes");
		break;
	case HW_ERR_TX_MTU:
		SAY("a datagram holds at most the port's MTU, %u bytes",
		    port_mtu_bytes(qp->engine->spec));
		break;
	case HW_ERR_TX_INVALID_SGID:
		SAY("its address handle belongs to another PD than the QP does");
		break;
	case HW_ERR_RX_READRESP_LEN_MISMATCH:
		SAY("the answer has the wrong size, as when the two QPs differ in path_mtu");
		break;
	default:
		SAY("the device gives the code %#x", error);
		describe_bad_local_buffer(qp, wqe, cause);
	}
}

void nic_explain_request(const struct nic_qp *qp, enum hw_error error)
{
	const struct hw_send_wqe *wqe = hw_ring_at(&qp->requests.ring, qp->requester.oldest);
	const struct nic_wqe_error *wqe_error = &qp->requester.wqe_error;
	uint32_t length = wqe->type == HW_WQE_FLUSH ? wqe->flush_length : wqe->header.length;
	char cause[CAUSE_SIZE] = "a cqe-error rule made it fail";

	/*
	 * The GSI QP has no serial number. The program did not create it, so its failures are not
	 * explained.
	 */
	if (!qp->serial)
		return;
	if (wqe_error->error != error || wqe_error->position != qp->requester.oldest)
		find_cause(qp, wqe, error, cause);
	explain(EXPLAIN_FAILURE, "QP %u: a %s of %u byte%s failed: %s", qp->qpn,
	        hw_wqe_is_memory_op(wqe->type) ? "memory operation" : operation_of(wqe)->name,
	        length, plural(length), cause);
}

/* Returns NULL unless the key's index is that of a window. A bind changes the rest of the key. */
static const struct nic_region *window_of(const struct nic_keys *keys, uint32_t key)
{
	uint32_t index = nic_keys_index(keys, key);
	const struct nic_region *window = index < keys->capacity ? &keys->regions[index] : NULL;

	return window && window->pd && window->window_type ? window : NULL;
}

static const char *cause_of_illegal_bind(const struct nic_region *window)
{
	if (!window || window->window_type != IBV_MW_TYPE_2)
		return "a window of type 1 cannot be zero-based";
	return window->region ? "a window of type 2 must be unbound first"
	                      : "a window of type 2 needs a length";
}

static const char *cause_of_memory_op(enum hw_error error, bool binds,
                                      const struct nic_region *window)
{
	switch (error) {
	case HW_ERR_TX_ATB_CMD_MISS:
	case HW_ERR_TX_ATB_CMD_TAG_MISMATCH:
		return binds && window ? "the region is gone" : "no window has that key now";
	case HW_ERR_TX_ATB_CMD_PD_MISMATCH:
		return "the QP, the window and its region must share a PD";
	case HW_ERR_TX_ATB_CMD_RIGHTS:
		return "the region needs IBV_ACCESS_MW_BIND, and IBV_ACCESS_LOCAL_WRITE if peers "
		       "are to change it";
	case HW_ERR_TX_ATB_CMD_PT_LENGTH:
		return "the range does not lie within the region";
	default:
		return binds ? cause_of_illegal_bind(window)
		             : "a QP can invalidate only a window of type 2 that it has bound";
	}
}

void nic_explain_memory_op(const struct nic_qp *qp, const struct hw_send_wqe *wqe,
                           enum hw_error error, bool is_injected)
{
	bool binds = wqe->type == HW_WQE_BIND;

	explain(EXPLAIN_FAILURE, "QP %u: %s key %#x failed: %s", qp->qpn,
	        binds ? "binding the window with" : "invalidating", wqe->key,
	        is_injected
	                ? "a cqe-error rule made it fail"
	                : cause_of_memory_op(error, binds, window_of(qp->engine->keys, wqe->key)));
}

static struct nak_reason find_nak_reason(const struct nic_qp *qp, const struct packet *packet,
                                         const struct nak_reason_subject *subject,
                                         enum hw_error error)
{
	const struct nic_responder *responder = &qp->responder;
	bool is_atomic = subject->access == IBV_ACCESS_REMOTE_ATOMIC ||
	                 packet->opcode == PACKET_ATOMIC_WRITE;

	switch (error) {
	case HW_ERR_RX_ATB_RKEY_MISCONFIG:
	case HW_ERR_RX_ATB_RKEY_ADDR_RIGHT:
	case HW_ERR_RX_ATB_RKEY_ADDR_RANGE:
		if (packet->opcode == PACKET_SEND)
			return (struct nak_reason){ .reason = NAK_REASON_INVALIDATE };
		if ((qp->attr.qp_access_flags & subject->access) != subject->access)
			return (struct nak_reason){ .reason = NAK_REASON_QP_RIGHTS };
		return nak_reason_for_key(qp->engine->keys, qp->pd, qp->serial, &subject->range,
		                          subject->access);
	case HW_ERR_RX_MSG_LEN_OVERFLOW:
		return (struct nak_reason){ .reason = NAK_REASON_SHORT_RECEIVE,
			                    .length = qp->receive.length };
	case HW_ERR_RX_MISBEHAVING_CLIENT:
		return (struct nak_reason){ .reason = NAK_REASON_CQ_FULL };
	case HW_ERR_RX_PKT_LEN:
		if (packet->mtu_log2 != qp->mtu_log2)
			return (struct nak_reason){ .reason = NAK_REASON_MTU,
				                    .length = 1U << qp->mtu_log2 };
		return (struct nak_reason){ .reason = NAK_REASON_MALFORMED };
	case HW_ERR_RX_OP_REQ:
		if (packet_has_srqn(packet) && !nic_xrc_find_srq(qp, packet->srqn))
			return (struct nak_reason){ .reason = NAK_REASON_XRC_SRQ,
				                    .length = packet->srqn };
		if (packet->opcode >= PACKET_READ &&
		    responder->accepted - responder->served >= qp->attr.max_dest_rd_atomic)
			return (struct nak_reason){ .reason = NAK_REASON_TOO_MANY_READS,
				                    .length = qp->attr.max_dest_rd_atomic };
		return (struct nak_reason){ .reason =
			                            is_atomic && packet->address % sizeof(uint64_t)
			                                    ? NAK_REASON_MISALIGNED
			                                    : NAK_REASON_MALFORMED };
	default:
		return (struct nak_reason){ .reason = NAK_REASON_BAD_RECEIVE };
	}
}

static void describe_bad_receive(struct nic_qp *qp, char *cause)
{
	struct hw_ring copy = { .base = (uint8_t *)qp->receive.sges,
		                .bytes = sizeof(qp->receive.sges) };
	struct nic_sgl sgl = {
		.ring = &copy,
		.count = qp->receive.sge_count,
		.pd = qp->srq ? qp->srq->pd : qp->pd,
	};

	describe_bad_buffer(qp->engine->keys, &sgl, IBV_ACCESS_LOCAL_WRITE, cause);
}

static bool is_first_explanation(struct nic_qp *qp, uint8_t what)
{
	bool is_first = qp->serial && !(qp->responder.explained & what);

	qp->responder.explained |= what;
	return is_first;
}

void nic_explain_rejected_request(struct nic_qp *qp, const struct packet *packet,
                                  enum hw_error error, bool is_injected)
{
	const struct operation *operation = &operations[packet->opcode];
	struct nak_reason *nak_reason = &qp->responder.nak_reason;
	struct nak_reason_subject subject = {
		.range = { .address = packet->address,
		           .key = packet->key,
		           .length = packet->total },
		.access = operation->access,
		.key = "rkey",
		.noun = operation->noun,
	};
	bool needs_header = qp->transport == PACKET_UD && error == HW_ERR_RX_MSG_LEN_OVERFLOW;
	char cause[CAUSE_SIZE] = "its key is no longer valid";

	/*
	 * A UC QP keeps running after it drops a WRITE, and may drop millions, so explain only the
	 * first.
	 */
	if (!qp->serial || (qp->transport == PACKET_UC && packet->opcode != PACKET_SEND &&
	                    !is_first_explanation(qp, EXPLAINED_DROP)))
		return;
	if (packet->opcode == PACKET_WRITE && !(packet->flags & PACKET_FIRST))
		subject.range = qp->responder.target;
	if (packet->opcode == PACKET_FLUSH) {
		subject.range = nic_flush_range(qp, packet);
		subject.access = feth_access(packet->immediate);
	}
	*nak_reason = is_injected ? (struct nak_reason){ .reason = NAK_REASON_INJECTED }
	                          : find_nak_reason(qp, packet, &subject, error);
	nak_reason_describe(nak_reason, &subject, cause, sizeof(cause));
	if (nak_reason->reason == NAK_REASON_BAD_RECEIVE)
		describe_bad_receive(qp, cause);
	explain(EXPLAIN_FAILURE, "QP %u refused a %s from QP %u: %s%s", qp->qpn, operation->name,
	        qp->transport == PACKET_UD ? packet->source_qpn : qp->attr.dest_qp_num, cause,
	        needs_header && !is_injected ? ", and a datagram needs 40 more than its payload"
	                                     : "");
}

void nic_explain_no_receive(struct nic_qp *qp)
{
	if (is_first_explanation(qp, EXPLAINED_NO_RECEIVE))
		explain(EXPLAIN_FAILURE,
		        "QP %u dropped a message, as it had no receive posted; only RC would retry",
		        qp->qpn);
}

void nic_explain_short_receive(struct nic_qp *qp, const struct packet *packet)
{
	if (is_first_explanation(qp, EXPLAINED_SHORT_RECEIVE))
		explain(EXPLAIN_FAILURE,
		        "QP %u dropped a datagram of %u bytes from QP %u: its receive has room for "
		        "%u, and a datagram needs 40 more than its payload",
		        qp->qpn, packet->length - HW_GRH_BYTES, packet->source_qpn,
		        qp->receive.length);
}

void nic_explain_wrong_qkey(struct nic_qp *qp, const struct packet *packet)
{
	if (is_first_explanation(qp, EXPLAINED_WRONG_QKEY))
		explain(EXPLAIN_FAILURE,
		        "QP %u dropped a datagram from QP %u: its Q_Key is %#x, and the QP's is "
		        "%#x",
		        qp->qpn, packet->source_qpn, packet->key, qp->attr.qkey);
}

void nic_note_stall(struct nic_qp *qp, enum stall_reason reason, uint64_t since_ns)
{
	if (!qp->stall)
		return;
	if (!qp->requester.is_stalled)
		qp->stall->since_ns = since_ns;
	qp->requester.is_stalled = true;
	qp->stall->last_ns = nic_now_ns(qp->engine);
	qp->stall->timeout_cause = cause_of_timeout(qp);
	qp->stall->reason = reason;
}

void nic_end_stall(struct nic_qp *qp)
{
	qp->requester.is_stalled = false;
	qp->requester.timeout_cause = 0;
	if (qp->stall && !qp->stalled_by)
		qp->stall->reason = STALL_NONE;
}
