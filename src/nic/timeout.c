/* Finds the cause of a timeout. See timeout.h. */
#include "nic/timeout.h"

#include "nic/direct.h"

void nic_timeout_note_dropped(struct nic_qp *qp)
{
	if (qp && qp->attr.qp_state < IBV_QPS_RTR)
		qp->responder.has_dropped_early = true;
}

void nic_timeout_fill_probe(const struct nic_qp *qp, struct packet *probe)
{
	probe->key = qp->requester.unacked_psn;
	probe->immediate = qp->requester.unsent_psn;
}

static uint32_t cause_at_peer(struct nic_qp *qp, const struct link_path *from,
                              const struct packet *probe)
{
	if (!qp)
		return timeout_cause(TIMEOUT_NO_QP, 0);
	if (probe->transport == PACKET_XRC && qp->type != IBV_QPT_XRC_RECV)
		return timeout_cause(TIMEOUT_NOT_XRC_RECV, 0);
	if (probe->transport != PACKET_XRC && qp->type != IBV_QPT_RC)
		return timeout_cause(TIMEOUT_NOT_RC, 0);
	if (!nic_qp_accepts_packets(qp))
		return timeout_cause(TIMEOUT_STATE, qp->attr.qp_state);
	if (qp->stalled_by)
		return timeout_cause(TIMEOUT_STALLED, 0);
	if (nic_port_is_cut(qp))
		return timeout_cause(TIMEOUT_PEER_PORT_CUT, 0);
	if (qp->attr.dest_qp_num != probe->source_qpn)
		return timeout_cause(TIMEOUT_OTHER_QP, qp->attr.dest_qp_num);
	if (nic_qp_path(qp) != from)
		return timeout_cause(TIMEOUT_OTHER_ADDRESS, 0);
	if (qp->granted_to)
		nic_direct_catch_up(qp);
	if (psn_distance(probe->key, qp->responder.expected_psn) >
	    psn_distance(probe->key, probe->immediate))
		return timeout_cause(TIMEOUT_OTHER_PSN, qp->responder.expected_psn);
	if (qp->responder.has_dropped_early && !qp->responder.finished)
		return timeout_cause(TIMEOUT_TOO_EARLY, 0);
	/* Only a fault makes a link on this host lose a packet. */
	return timeout_cause(TIMEOUT_FAULT, nic_faults_obstruct(qp));
}

void nic_timeout_fill_echo(struct nic_qp *qp, const struct link_path *from,
                           const struct packet *probe, struct packet *echo)
{
	echo->immediate = cause_at_peer(qp, from, probe);
}

void nic_timeout_note_cause(struct nic_qp *qp, const struct packet *echo)
{
	struct nic_requester *requester = &qp->requester;

	if (nic_port_is_cut(qp))
		requester->timeout_cause = timeout_cause(TIMEOUT_OWN_PORT_CUT, 0);
	else if (gid_is_unreachable((const struct gid *)&qp->attr.ah_attr.grh.dgid))
		requester->timeout_cause = timeout_cause(TIMEOUT_UNREACHABLE, 0);
	else if (echo)
		requester->timeout_cause = echo->immediate;
	else
		requester->timeout_cause = timeout_cause(
			requester->was_answered ? TIMEOUT_DEVICE_GONE : TIMEOUT_NO_DEVICE, 0);
}

bool nic_timeout_fault_is_over(const struct nic_qp *qp)
{
	return qp->requester.timeout_cause == timeout_cause(TIMEOUT_FAULT, 0) &&
	       !nic_faults_obstruct(qp);
}
