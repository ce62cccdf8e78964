#include "nic/fault/wqe_error.h"

#include "nic/completer.h"
#include "nic/dispatch.h"
#include "nic/fault/inject.h"

void nic_doom(struct nic_qp *qp, uint32_t position, const struct fault_rule *rule)
{
	const struct hw_send_wqe *wqe = hw_ring_at(&qp->requests.ring, position);
	uint32_t psns = psn_count(wqe->header.length, qp->mtu_log2);

	qp->requester.doom = (struct nic_doom){
		.error = rule->vendor_error,
		.position = position,
		.psns = rule->delivered == FAULT_DELIVERED_ALL    ? psns
		        : rule->delivered == FAULT_DELIVERED_PART ? psns / 2
		                                                  : 0,
	};
}

void nic_doom_conclude(struct nic_qp *qp)
{
	nic_completer_fail(qp, HW_CQE_IS_SQ | HW_SQ_REQUESTS, qp->requester.doom.error);
}

/* Returns whether an echo is to be waited for. */
static bool tell_peer(struct nic_qp *qp)
{
	const struct nic_doom *doom = &qp->requester.doom;
	const struct hw_send_wqe *wqe = hw_ring_at(&qp->requests.ring, doom->position);
	bool is_send = hw_wqe_is_send(wqe->type);
	struct packet packet = nic_qp_packet(qp, PACKET_FAULT, 0);

	packet.total = nic_cause_of_nak(doom->error, is_send);
	/* Whether a receive takes the blame. One that has had all of the message is past that. */
	if (doom->psns < psn_count(wqe->header.length, qp->mtu_log2) &&
	    (is_send ? doom->error != HW_ERR_RX_REMOTE_ACCESS_NAK : wqe->type == HW_WQE_WRITE_IMM))
		packet.flags = PACKET_IMMEDIATE;
	return packet.total && nic_send_bare(qp->nic, nic_qp_path(qp), &packet) == LINK_READY;
}

bool nic_doom_allows_next(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;
	struct nic_doom *doom = &requester->doom;

	if (!doom->error)
		return true;
	if (requester->oldest != doom->position)
		return requester->next != doom->position;
	if (!doom->has_begun)
		doom->first_psn = requester->next_psn;
	doom->has_begun = true;

	uint32_t delivered =
		qp->transport == PACKET_RC ? requester->unacked_psn : requester->next_psn;

	if (psn_distance(doom->first_psn, delivered) < doom->psns)
		return psn_distance(doom->first_psn, requester->next_psn) < doom->psns;
	if (doom->told_peer)
		return false;
	doom->told_peer = tell_peer(qp);
	if (doom->told_peer)
		nic_start_timer(qp->nic, &requester->trap_timer, NIC_PATIENCE_NS);
	else
		nic_doom_conclude(qp);
	return false;
}

void nic_doom_receive(struct nic_qp *qp, const struct packet *packet)
{
	bool blames_receive = (packet->flags & PACKET_IMMEDIATE) && nic_receive_take(qp);

	nic_responder_fail(qp, (enum hw_error)(packet->total & HW_ERR_UNKNOWN), blames_receive);
}
