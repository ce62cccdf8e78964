/* Fails a send WQE for a cqe-error rule, and its peer's QP where that follows. See wqe_error.h. */
#include "nic/fault/wqe_error.h"

#include "nic/completer.h"
#include "nic/dispatch.h"
#include "nic/fault/inject.h"

/* A PACKET_FAULT has no immediate data, so it gives that flag another meaning. */
#define PACKET_FAILS_RECEIVE PACKET_IMMEDIATE

void nic_inject_wqe_error(struct nic_qp *qp, uint32_t position, const struct fault_rule *rule)
{
	const struct hw_send_wqe *wqe = hw_ring_at(&qp->requests.ring, position);
	uint32_t psns = psn_count(wqe->header.length, qp->mtu_log2);

	qp->requester.wqe_error = (struct nic_wqe_error){
		.error = rule->vendor_error,
		.position = position,
		.psns_to_deliver = rule->delivered == FAULT_DELIVERED_ALL    ? psns
		                   : rule->delivered == FAULT_DELIVERED_PART ? psns / 2
		                                                             : 0,
	};
}

void nic_wqe_error_complete(struct nic_qp *qp)
{
	nic_completer_fail(qp, REQUEST_QUEUE, qp->requester.wqe_error.error);
}

/* Whether the responder would have taken a receive for this WQE, and not yet completed it. */
static bool fails_a_receive(const struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	const struct nic_wqe_error *wqe_error = &qp->requester.wqe_error;

	if (wqe_error->psns_to_deliver >= psn_count(wqe->header.length, qp->mtu_log2))
		return false;
	/* A remote access error is never about a receive's buffer. */
	if (hw_wqe_is_send(wqe->type))
		return wqe_error->error != HW_ERR_RX_REMOTE_ACCESS_NAK;
	return wqe->type == HW_WQE_WRITE_IMM;
}

/*
 * Makes the responder fail too, if the error is one that it causes. Returns whether to wait for the
 * peer's answer, a PACKET_ECHO.
 */
static bool notify_peer(struct nic_qp *qp)
{
	const struct nic_wqe_error *wqe_error = &qp->requester.wqe_error;
	const struct hw_send_wqe *wqe = hw_ring_at(&qp->requests.ring, wqe_error->position);
	struct packet packet = nic_qp_packet(qp, PACKET_FAULT, 0);

	/* A PACKET_FAULT carries the responder's error in `total`. */
	packet.total = nic_cause_of_nak(wqe_error->error, hw_wqe_is_send(wqe->type));
	if (fails_a_receive(qp, wqe))
		packet.flags = PACKET_FAILS_RECEIVE;
	return packet.total &&
	       nic_send_header_only(qp->engine, nic_qp_path(qp), &packet) == LINK_READY;
}

bool nic_wqe_error_advance(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;
	struct nic_wqe_error *wqe_error = &requester->wqe_error;

	if (!wqe_error->error)
		return true;
	/* First, the WQEs before it are sent, and complete. */
	if (requester->oldest != wqe_error->position)
		return requester->next != wqe_error->position;
	if (!wqe_error->has_begun)
		wqe_error->first_psn = requester->next_psn;
	wqe_error->has_begun = true;

	/* Then the part that the rule delivers is sent, and on RC acknowledged. */
	uint32_t delivered =
		qp->transport == PACKET_RC ? requester->unacked_psn : requester->next_psn;

	if (psn_distance(wqe_error->first_psn, delivered) < wqe_error->psns_to_deliver)
		return psn_distance(wqe_error->first_psn, requester->next_psn) <
		       wqe_error->psns_to_deliver;
	/* Last, the peer is failed. Its answer, or the timer, completes the WQE. */
	if (wqe_error->awaits_peer_failure)
		return false;
	wqe_error->awaits_peer_failure = notify_peer(qp);
	if (wqe_error->awaits_peer_failure)
		nic_start_timer(qp->engine, &requester->fault_timer, NIC_TIMEOUT_NS);
	else
		nic_wqe_error_complete(qp);
	return false;
}

void nic_inject_receive_error(struct nic_qp *qp, const struct packet *packet)
{
	/* The packet names no SRQ, so an XRC receive QP can blame only a receive that it holds. */
	bool blames_receive =
		(packet->flags & PACKET_FAILS_RECEIVE) &&
		(qp->type == IBV_QPT_XRC_RECV ? qp->receive.held : nic_receive_take(qp));

	/* HW_ERR_UNKNOWN is all ones, so as a mask it keeps the peer's number in range. */
	nic_responder_fail(qp, (enum hw_error)(packet->total & HW_ERR_UNKNOWN), blames_receive);
}
