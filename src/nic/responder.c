/* Checks the sequence of incoming requests, and sends ACKs, NAKs, and READ and atomic responses. */
#include "nic/responder.h"

#include <assert.h>

#include "diag/explain.h"
#include "nic/check.h"
#include "nic/direct.h"
#include "nic/dispatch.h"
#include "nic/execute.h"
#include "nic/explain.h"
#include "nic/fault/inject.h"
#include "nic/xrc.h"

static struct nic_read *read_at(struct nic_responder *responder, uint32_t count)
{
	return &responder->reads[count % HW_MAX_RD_ATOMIC];
}

static uint32_t length_of(const struct nic_read *read)
{
	return read->is_atomic ? sizeof(read->old_value) : read->range.length;
}

static bool is_access_error(enum hw_error error)
{
	return error == HW_ERR_RX_ATB_RKEY_MISCONFIG || error == HW_ERR_RX_ATB_RKEY_ADDR_RIGHT ||
	       error == HW_ERR_RX_ATB_RKEY_ADDR_RANGE;
}

static bool is_invalid_request(enum hw_error error)
{
	return error == HW_ERR_RX_OP_REQ || error == HW_ERR_RX_PKT_LEN ||
	       error == HW_ERR_RX_MSG_LEN_OVERFLOW;
}

void nic_responder_fail(struct nic_qp *qp, enum hw_error error, bool is_on_receive)
{
	if (is_on_receive)
		nic_receive_fail(qp, error);
	else if (is_access_error(error))
		nic_qp_fail(qp, HW_EQE_QP_ACCESS_ERROR);
	else
		nic_qp_fail(qp,
		            is_invalid_request(error) ? HW_EQE_QP_REQUEST_ERROR : HW_EQE_QP_FATAL);
}

/*
 * Responses are sent at the end of the round, so that one ACK covers all the round's packets (IBA
 * 9.7.5.1.2).
 */
static void queue_response(struct nic_qp *qp, uint8_t syndrome)
{
	assert(qp->transport == PACKET_RC);
	qp->responder.syndrome = syndrome;
	list_append(&qp->engine->answering, &qp->answering);
}

static void queue_fatal_nak(struct nic_qp *qp, enum hw_error error, bool is_on_receive)
{
	uint8_t syndrome =
		is_invalid_request(error) ? SYNDROME_INVALID_REQUEST : SYNDROME_OPERATION;

	if (is_access_error(error))
		nic_count(qp, COUNT_ACCESS_NAKS_SENT);
	qp->responder.error = error;
	qp->responder.error_is_on_receive = is_on_receive;
	queue_response(qp, is_access_error(error) ? SYNDROME_ACCESS : syndrome);
}

/* The region may have been deregistered since the READ was accepted. */
static enum hw_error fill_response(struct nic_qp *qp, const struct nic_read *read,
                                   struct link_buffer payload, uint32_t length)
{
	struct pinned memory;

	if (read->reads_nothing)
		return HW_OK;
	if (read->is_atomic) {
		memcpy(payload.data, &read->old_value, sizeof(read->old_value));
		return HW_OK;
	}

	enum hw_error error =
		nic_translate_remote(qp, read->pd, &read->range, IBV_ACCESS_REMOTE_READ, &memory);

	if (!error && memory.pin &&
	    !pin_read(&qp->engine->pin_user, payload.copy, payload.data,
	              pinned_at(memory, read->sent), length))
		return HW_ERR_RX_ATB_RKEY_ADDR_RIGHT;
	return error;
}

/* Sends one packet of the oldest pending response. Returns false if the path is full. */
static bool send_response(struct nic_qp *qp, struct link_path *path)
{
	struct nic_responder *responder = &qp->responder;
	struct nic_read *read = read_at(responder, responder->serving);
	uint32_t left = length_of(read) - read->sent;
	struct packet packet =
		nic_qp_packet(qp, read->is_atomic ? PACKET_ATOMIC_RESPONSE : PACKET_READ_RESPONSE,
	                      psn_add(read->psn, read->sent >> qp->mtu_log2));
	struct link_buffer payload;

	packet.length = min_u32(left, nic_qp_max_payload(qp));
	packet.flags = (read->sent == read->start ? PACKET_FIRST : 0) |
	               (packet.length == left ? PACKET_LAST : 0);
	packet.immediate = qp->attr.max_dest_rd_atomic;
	/* The MSN leaves out the READs and atomics that were accepted after this one. */
	packet.msn =
		(responder->finished - (responder->accepted - 1 - responder->serving)) & PSN_MASK;

	enum link_room room = nic_reserve(qp, path, &packet, &payload);

	if (room == LINK_FULL)
		return false;

	enum hw_error error =
		room == LINK_READY ? fill_response(qp, read, payload, packet.length) : HW_OK;

	/*
	 * A replay that fails is dropped with no NAK. The READ may have completed long ago, and its
	 * region was then the program's to deregister.
	 */
	if (error && responder->serving != responder->served) {
		read->answered = true;
		return true;
	}
	if (error) {
		nic_explain_rejected_request(qp,
		                             &(struct packet){ .opcode = PACKET_READ,
		                                               .address = read->range.address,
		                                               .key = read->range.key,
		                                               .total = read->range.length },
		                             error, false);
		responder->serving = responder->accepted;
		responder->expected_psn = packet.psn;
		queue_fatal_nak(qp, error, false);
		return true;
	}
	if (room == LINK_READY)
		nic_commit(qp, path, &packet, payload.data);
	read->sent += packet.length;
	read->answered = packet.flags & PACKET_LAST;
	return true;
}

static bool send_responses(struct nic_qp *qp)
{
	struct nic_responder *responder = &qp->responder;

	assert(responder->accepted - responder->serving <= HW_MAX_RD_ATOMIC);
	while (responder->serving != responder->accepted) {
		if (read_at(responder, responder->serving)->answered) {
			if (responder->serving++ == responder->served)
				responder->served++;
		} else if (qp->engine->halted || !send_response(qp, nic_qp_path(qp))) {
			return false;
		}
	}
	return true;
}

static bool send_syndrome(struct nic_qp *qp)
{
	struct nic_responder *responder = &qp->responder;
	uint32_t psn = responder->expected_psn;
	struct packet packet = nic_qp_packet(
		qp, PACKET_ACK, responder->syndrome == SYNDROME_ACK ? psn_previous(psn) : psn);
	struct link_path *path = nic_qp_path(qp);
	struct link_buffer payload;

	packet.syndrome = responder->syndrome;
	packet.msn = responder->finished & PSN_MASK;
	if (unlikely(responder->error))
		nak_reason_pack(&responder->nak_reason, &packet);

	enum link_room room = nic_reserve(qp, path, &packet, &payload);

	if (room == LINK_FULL)
		return false;
	if (room == LINK_READY)
		nic_commit(qp, path, &packet, payload.data);
	responder->syndrome = 0;
	return true;
}

bool nic_responder_send(struct nic_qp *qp)
{
	struct nic_responder *responder = &qp->responder;

	if (unlikely(qp->reorder.holds_responses))
		return false;
	/*
	 * Offer the peer direct access to the region (see direct.h) before responding, so that the
	 * peer's next request finds it.
	 */
	if (responder->served_key)
		nic_direct_offer_served_key(qp);
	if (!send_responses(qp) || (responder->syndrome && !send_syndrome(qp)))
		return false;
	if (unlikely(responder->error))
		nic_responder_fail(qp, responder->error, responder->error_is_on_receive);
	return true;
}

void nic_responder_stop(struct nic_qp *qp)
{
	struct nic_responder *responder = &qp->responder;

	nic_reorder_stop(qp);
	if (responder->syndrome && responder->serving == responder->accepted)
		send_syndrome(qp);
	responder->syndrome = 0;
	responder->error = HW_OK;
	responder->serving = responder->accepted;
	list_remove(&qp->answering);
}

/*
 * Handles a duplicate READ or atomic. A READ is executed again from the requested PSN. An atomic is
 * not, and only its saved result is sent again.
 */
static void replay(struct nic_qp *qp, uint32_t psn)
{
	struct nic_responder *responder = &qp->responder;

	for (uint32_t age = 1; age <= min_u32(responder->accepted, HW_MAX_RD_ATOMIC); age++) {
		struct nic_read *read = read_at(responder, responder->accepted - age);
		uint32_t into = psn_distance(read->psn, psn);

		if (into >= psn_count(length_of(read), qp->mtu_log2))
			continue;
		read->start = read->sent = min_u32(read->sent, into << qp->mtu_log2);
		read->answered = false;
		if (age > responder->accepted - responder->serving)
			responder->serving = responder->accepted - age;
		list_append(&qp->engine->answering, &qp->answering);
		return;
	}
}

static enum hw_error accept_read(struct nic_qp *qp, const struct packet *packet,
                                 const void *payload)
{
	struct nic_responder *responder = &qp->responder;
	struct nic_read read;

	assert(packet->psn == responder->expected_psn && !responder->in_message);
	if (unlikely(packet->mtu_log2 != qp->mtu_log2))
		nic_check_mtu(qp, packet);
	/* A READ or atomic beyond the responder's resources is an invalid request (IBA C9-86). */
	if (responder->accepted - responder->served >= qp->attr.max_dest_rd_atomic)
		return HW_ERR_RX_OP_REQ;
	if (packet->opcode != PACKET_READ)
		send_responses(qp);
	if (responder->error)
		return responder->error;

	enum hw_error error = nic_execute_read(qp, packet, payload, &read);

	if (error)
		return error;
	/*
	 * If the entry to reuse is being replayed, skip that replay: this new request shows that
	 * the requester no longer needs it.
	 */
	if (responder->accepted - responder->serving == HW_MAX_RD_ATOMIC)
		responder->serving++;
	*read_at(responder, responder->accepted++) = read;
	responder->finished++;
	responder->expected_psn = psn_add(packet->psn, psn_count(length_of(&read), qp->mtu_log2));
	queue_response(qp, 0);
	return HW_OK;
}

static bool is_message(const struct packet *packet)
{
	return packet->opcode == PACKET_SEND || packet->opcode == PACKET_WRITE;
}

static enum hw_error accept_message(struct nic_qp *qp, const struct packet *packet,
                                    const void *payload)
{
	struct nic_responder *responder = &qp->responder;

	if (!nic_qp_fits_mtu(qp, packet))
		return HW_ERR_RX_PKT_LEN;
	if (unlikely(packet->mtu_log2 != qp->mtu_log2))
		nic_check_mtu(qp, packet);
	/*
	 * Send pending READ responses first, so that they see memory from before this message if
	 * the path has room.
	 */
	if (responder->serving != responder->accepted && !qp->reorder.holds_responses)
		send_responses(qp);
	if (responder->error)
		return responder->error;

	enum hw_error error = nic_execute_message(qp, packet, payload);

	if (error)
		return error;
	responder->expected_psn = psn_add(packet->psn, psn_count(packet->length, qp->mtu_log2));
	responder->finished += !responder->in_message;
	if (qp->transport == PACKET_RC && (!(packet->flags & PACKET_NO_ACK) || responder->syndrome))
		queue_response(qp, SYNDROME_ACK);
	return HW_OK;
}

/*
 * A message starts only after the last has ended, and keeps one operation throughout (IBA 9.7.3.3).
 */
static bool is_valid_opcode_sequence(const struct nic_responder *responder,
                                     const struct packet *packet)
{
	if (packet->flags & PACKET_FIRST)
		return !responder->in_message;
	return responder->in_message && responder->opcode == packet->opcode;
}

/*
 * A PSN beyond the expected one gets one sequence error NAK, and later such packets are dropped
 * (IBA C9-114). An earlier PSN is a duplicate, and gets its response again.
 */
static void receive_out_of_sequence(struct nic_qp *qp, const struct packet *packet)
{
	struct nic_responder *responder = &qp->responder;
	bool is_duplicate = psn_before(packet->psn, responder->expected_psn);

	qp->counters->values[is_duplicate ? COUNT_DUPLICATE_REQUESTS : COUNT_OUT_OF_SEQUENCE] +=
		psn_count(packet->length, packet->mtu_log2);
	if (!is_duplicate) {
		if (!responder->has_sent_nak)
			queue_response(qp, SYNDROME_SEQUENCE);
		responder->has_sent_nak = true;
	} else if (!is_message(packet)) {
		replay(qp, packet->psn);
	} else if (!responder->syndrome) {
		queue_response(qp, SYNDROME_ACK);
	}
}

/* Does what faults and --strict add before a request. Returns false if the request is dropped. */
static bool admit_request(struct nic_qp *qp, const struct packet *packet, enum hw_error *error)
{
	if (qp->engine->faults->options.strict) {
		if (!qp->responder.has_had_request && qp->attr.qp_state == IBV_QPS_RTR)
			nic_notify(qp->engine, &qp->notifier, HW_EQE_QP_ESTABLISHED);
		qp->responder.has_had_request = true;
		if (qp->transport == PACKET_RC && !nic_reorder_before_request(qp, packet))
			return false;
	}
	return nic_request_survives_faults(qp, packet, NULL, error);
}

static void receive_reliable(struct nic_qp *qp, const struct packet *packet, const void *payload)
{
	struct nic_responder *responder = &qp->responder;
	enum hw_error error = HW_OK;

	if (unlikely(responder->error))
		return;
	if (qp->granted_to)
		nic_direct_catch_up(qp);
	if (unlikely(packet->psn != responder->expected_psn)) {
		if (nic_reorder_release(qp))
			receive_out_of_sequence(qp, packet);
		return;
	}

	bool is_valid = is_valid_opcode_sequence(responder, packet) &&
	                (qp->type != IBV_QPT_XRC_RECV || nic_xrc_select_srq(qp, packet->srqn));

	if (!is_valid)
		error = HW_ERR_RX_OP_REQ;
	else if (faults_are_on(qp->engine->faults) && !admit_request(qp, packet, &error))
		return;

	bool is_injected = error && is_valid;

	if (!error)
		error = is_message(packet) ? accept_message(qp, packet, payload)
		                           : accept_read(qp, packet, payload);
	responder->has_sent_nak = error != HW_OK;
	/* A refused request may be sent again, and the fault rules must not count it twice. */
	responder->counted &= responder->has_sent_nak;
	if (error == HW_ERR_RX_NO_AVAIL_WQE) {
		nic_count(qp, COUNT_NO_RECEIVE);
		queue_response(qp, SYNDROME_RNR | qp->attr.min_rnr_timer);
	} else if (packet->opcode == PACKET_UNSUPPORTED) {
		explain(EXPLAIN_FAILURE,
		        "QP %u refused a request from QP %u: the device lacks its operation, %#x",
		        qp->qpn, qp->attr.dest_qp_num, packet->immediate);
		queue_fatal_nak(qp, error, qp->receive.held);
	} else if (error && !responder->error) {
		nic_explain_rejected_request(qp, packet, error, is_injected);
		queue_fatal_nak(qp, error,
		                qp->receive.held && error != HW_ERR_RX_MISBEHAVING_CLIENT);
	}
}

/*
 * UC has no NAK. An error that the sender caused only drops the message, and the QP keeps the
 * receive for the next one.
 */
static void receive_unreliable(struct nic_qp *qp, const struct packet *packet, const void *payload)
{
	struct nic_responder *responder = &qp->responder;
	enum hw_error error = HW_OK;

	if ((packet->flags & PACKET_FIRST) || packet->psn != responder->expected_psn)
		responder->in_message = false;
	if (!is_message(packet) || !is_valid_opcode_sequence(responder, packet))
		return;
	if (faults_are_on(qp->engine->faults) && !admit_request(qp, packet, &error))
		return;
	if (error) {
		nic_explain_rejected_request(qp, packet, error, true);
		nic_responder_fail(qp, error, true);
		return;
	}
	error = accept_message(qp, packet, payload);
	if (!error)
		return;
	responder->in_message = false;
	if (error == HW_ERR_RX_NO_AVAIL_WQE) {
		nic_count(qp, COUNT_NO_RECEIVE);
		nic_explain_no_receive(qp);
	} else {
		nic_explain_rejected_request(qp, packet, error, false);
	}
	if (error != HW_ERR_RX_NO_AVAIL_WQE && error != HW_ERR_RX_PKT_LEN &&
	    !is_access_error(error))
		nic_responder_fail(qp, error, error != HW_ERR_RX_MISBEHAVING_CLIENT);
}

void nic_responder_receive(struct nic_qp *qp, const struct packet *packet, const void *payload)
{
	assert(nic_qp_accepts_packets(qp));
	if (qp->transport == PACKET_RC)
		receive_reliable(qp, packet, payload);
	else
		receive_unreliable(qp, packet, payload);
}
