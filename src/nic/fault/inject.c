/* Applies the rules that have fired to the device and its QPs. See inject.h. */
#include "nic/fault/inject.h"

#include "nic/annex.h"
#include "nic/direct.h"
#include "nic/dispatch.h"
#include "nic/execute.h"
#include "nic/explain.h"

struct fault_context nic_fault_context(const struct nic_qp *qp, enum fault_point point)
{
	bool has_peer = qp->attr.ah_attr.is_global;

	return (struct fault_context){
		.point = point,
		.device = qp->nic->spec,
		.qpn = qp->qpn,
		.nth_qp = qp->serial,
		.peer = has_peer ? (const struct gid *)&qp->attr.ah_attr.grh.dgid : NULL,
		.is_reliable = qp->transport == PACKET_RC,
		.is_gsi = qp->is_gsi,
		.has_srq = qp->srq,
	};
}

static void change_gids(struct nic *nic)
{
	nic->port.gid_changed = !nic->port.gid_changed;
	for (unsigned i = 0; i < nic->spec->gid_count; i++)
		nic->port.gids[i] = gid_changed(nic->port.gids[i]);
	nic->link->ops->readdress(nic->link, nic->port.gids);
	nic_notify(nic, &nic->port.notifier, HW_EQE_GID_CHANGE);
}

/* Linux takes the old entries out of the device, although connected QPs still refer to them. */
static void reindex_gids(struct nic *nic, bool is_reindexed)
{
	nic->port.first_gid_index =
		is_reindexed ? gid_table_first_after_flap(nic->spec->gid_count) : 0;
	list_for_each(node, &nic->all_qps)
		container_of(node, struct nic_qp, link)->has_lost_gid = true;
	nic_notify(nic, &nic->port.notifier, HW_EQE_GID_CHANGE);
}

static void apply_conditions(struct nic *nic)
{
	struct fault_conditions conditions = faults_conditions_in_device(nic->faults, nic->spec);

	nic_direct_revoke_all(nic);
	/* Once halted, the device finishes its round only to publish work that is already done. */
	nic->is_removed |= conditions.removed && !nic->halted;
	nic->halted |= conditions.dead;
	if (nic->halted)
		return;
	if (conditions.port_down != nic->port.down)
		nic_notify(nic, &nic->port.notifier,
		           conditions.port_down ? HW_EQE_PORT_DOWN : HW_EQE_PORT_ACTIVE);
	nic->port.down = conditions.port_down;
	nic->port.down_for_good = conditions.port_down_for_good;
	nic->port.gid_will_return = conditions.gid_will_return || conditions.lacks_addresses;
	if (conditions.lacks_addresses != nic->port.lacks_addresses)
		nic_notify(nic, &nic->port.notifier, HW_EQE_GID_CHANGE);
	nic->port.lacks_addresses = conditions.lacks_addresses;
	if (conditions.gid_changed != nic->port.gid_changed)
		change_gids(nic);
	if (conditions.gids_reindexed != (nic->port.first_gid_index != 0))
		reindex_gids(nic, conditions.gids_reindexed);
	if (conditions.neighbor_updates != nic->port.neighbor_updates)
		nic_notify(nic, &nic->port.notifier, HW_EQE_NEIGHBOR_UPDATE);
	nic->port.neighbor_updates = conditions.neighbor_updates;
	nic_gsi_take_on(nic, &conditions);
}

static void kill_process(struct nic *nic)
{
	nic_direct_revoke_all(nic);
	nic->link->ops->flush(nic->link, TIME_NEVER);
	nic->faults->hooks.kill(nic->faults->hooks.context);
	nic->halted = true;
}

static void stall(struct nic_qp *qp, const struct fault_rule *rule)
{
	nic_direct_revoke_qp(qp);
	qp->stalled_by = rule;
	nic_note_stall(qp, STALL_INJECTED, nic_now_ns(qp->nic));
	list_append(&qp->nic->stalled, &qp->stalled);
}

static bool is_working(const struct nic_qp *qp)
{
	return qp->attr.qp_state != IBV_QPS_RESET && qp->attr.qp_state != IBV_QPS_ERR;
}

static void break_srq(struct nic *nic, struct nic_srq *srq)
{
	if (!srq->is_broken)
		nic_notify(nic, &srq->notifier, HW_EQE_SRQ_ERROR);
	srq->is_broken = true;
	list_for_each(node, &nic->all_qps) {
		struct nic_qp *qp = container_of(node, struct nic_qp, link);

		if (qp->srq == srq && is_working(qp))
			nic_qp_fail(qp, HW_EQE_QP_FATAL);
	}
}

void nic_inject(struct nic_qp *qp, const struct fault_rule *rule, enum fault_point point)
{
	struct nic *nic = qp->nic;

	/* What came before the fault is acknowledged before it. */
	nic_send_responses(nic);
	if (fault_rule_target(rule) == TARGET_DEVICE) {
		apply_conditions(nic);
		return;
	}
	switch (rule->kind) {
	case FAULT_KILL:
		kill_process(nic);
		break;
	case FAULT_CQ_ERROR:
		nic_cq_break(point == POINT_WR ? qp->send_cq.cq : qp->recv_cq.cq);
		nic_qp_fail(qp, HW_EQE_QP_FATAL);
		break;
	case FAULT_SRQ_ERROR:
		break_srq(nic, qp->srq);
		break;
	case FAULT_QP_FATAL:
		nic_qp_fail(qp, HW_EQE_QP_FATAL);
		break;
	case FAULT_QP_STALL:
		stall(qp, rule);
		break;
	case FAULT_CQE_DUPLICATE:
		qp->duplicates_due++;
		break;
	case FAULT_CQE_DELAY:
		(point == POINT_WR ? &qp->send_cq : &qp->recv_cq)->next_delay_ns = rule->by_ns;
		break;
	case FAULT_CQE_GARBAGE:
		qp->garbage_due++;
		break;
	default:
		break;
	}
}

static void apply_request(struct nic *nic, const struct fault_request *request)
{
	list_for_each(node, &nic->all_qps) {
		struct nic_qp *qp = container_of(node, struct nic_qp, link);
		struct fault_context context = nic_fault_context(qp, POINT_WR);

		if (!qp->is_gsi && is_working(qp) &&
		    faults_request_matches(nic->faults, request, &context))
			nic_inject(qp, request->rule, POINT_WR);
	}
}

/* Responses that arrived during a stall were dropped, so an RC QP retransmits. */
static void end_stalls(struct nic *nic)
{
	list_for_each_safe(node, &nic->stalled) {
		struct nic_qp *qp = container_of(node, struct nic_qp, stalled);

		if (faults_is_in_force(nic->faults, qp->stalled_by))
			continue;
		qp->stalled_by = NULL;
		nic_end_stall(qp);
		list_remove(node);
		if (qp->attr.qp_state == IBV_QPS_ERR)
			nic_notify(nic, &qp->notifier, HW_EQE_QP_STOPPED);
		else if (qp->transport == PACKET_RC)
			nic_requester_go_back(qp);
		else
			nic_qp_wake(qp);
	}
}

static void end_cqe_delays(struct nic *nic)
{
	list_for_each(node, &nic->all_qps) {
		struct nic_qp *qp = container_of(node, struct nic_qp, link);

		nic_end_delay_at_pause(&qp->send_cq);
		nic_end_delay_at_pause(&qp->recv_cq);
	}
}

static void follow_rules(struct nic *nic)
{
	struct fault_request request;

	nic->rules_revision = nic->faults->revision;
	apply_conditions(nic);
	while (!nic->halted && faults_take_request(nic->faults, nic->spec, &request))
		apply_request(nic, &request);
	end_stalls(nic);
	if (nic->faults->pause_ends_ns)
		end_cqe_delays(nic);

	uint64_t due_ns = faults_next_due_ns(nic->faults);

	if (due_ns == TIME_NEVER)
		timer_stop(&nic->timers, &nic->rule_timer);
	else
		timer_start(&nic->timers, &nic->rule_timer, due_ns);
}

void nic_follow_rules(struct nic *nic)
{
	nic_annex_recall_all(nic);
	while (nic->rules_revision != nic->faults->revision && !nic->halted)
		follow_rules(nic);
}

void nic_on_rule_timer(struct timer *timer)
{
	follow_rules(container_of(timer, struct nic, rule_timer));
}

enum hw_error nic_cause_of_nak(enum hw_error nak_error, bool is_send)
{
	if (nak_error == HW_ERR_RX_REMOTE_ACCESS_NAK)
		return HW_ERR_RX_ATB_RKEY_MISCONFIG;
	if (nak_error == HW_ERR_RX_INVALID_REQ_NAK)
		return is_send ? HW_ERR_RX_MSG_LEN_OVERFLOW : HW_ERR_RX_OP_REQ;
	return nak_error == HW_ERR_RX_REMOTE_OP_NAK ? HW_ERR_RX_ATB_SGE_MISCONFIG : HW_OK;
}

/* Returns the vendor code of a cqe-error among the rules that fire, or HW_OK. */
static enum hw_error ask(struct nic_qp *qp, enum fault_point point, const struct gid *sender)
{
	struct fault_context context = nic_fault_context(qp, point);
	enum hw_error error = HW_OK;
	struct fault_hits hits;

	context.op = point == POINT_RECV ? FAULT_OP_RECV : FAULT_OP_INCOMING;
	context.peer = sender ? sender : context.peer;
	faults_ask_in_device(qp->nic->faults, &context, &hits);
	for (unsigned i = 0; i < hits.count; i++) {
		if (hits.rules[i]->kind == FAULT_CQE_ERROR)
			error = hits.rules[i]->vendor_error;
		nic_inject(qp, hits.rules[i], point);
	}
	return error;
}

static bool can_still_serve(const struct nic_qp *qp)
{
	return !qp->nic->halted && !qp->stalled_by && nic_qp_accepts_packets(qp) &&
	       !nic_port_is_cut(qp);
}

bool nic_inject_request(struct nic_qp *qp, const struct packet *packet, const struct gid *sender,
                        enum hw_error *error)
{
	struct faults *faults = qp->nic->faults;
	bool needs_receive = nic_packet_needs_receive(packet);
	bool is_send = packet->opcode == PACKET_SEND;

	*error = HW_OK;
	if (needs_receive && qp->srq && qp->srq->is_broken) {
		break_srq(qp->nic, qp->srq);
		return false;
	}
	/* A request that is retransmitted after an RNR NAK is counted only once. */
	if (faults_have_rule_at(faults, POINT_INCOMING) && (packet->flags & PACKET_FIRST) &&
	    !qp->responder.counted) {
		qp->responder.counted = qp->transport == PACKET_RC;
		*error = nic_cause_of_nak(ask(qp, POINT_INCOMING, sender), is_send);
	}
	if (!can_still_serve(qp))
		return false;
	if (*error) {
		if (needs_receive && !(is_send && *error == HW_ERR_RX_ATB_RKEY_MISCONFIG))
			nic_receive_take(qp);
	} else if (faults_have_rule_at(faults, POINT_RECV) && needs_receive && !qp->receive.held &&
	           nic_receive_take(qp)) {
		*error = ask(qp, POINT_RECV, sender);
	}
	return can_still_serve(qp);
}
