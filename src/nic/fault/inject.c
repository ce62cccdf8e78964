/* Applies the rules that have fired to the device and its QPs. See inject.h. */
#include "nic/fault/inject.h"

#include "nic/direct.h"
#include "nic/dispatch.h"
#include "nic/execute.h"
#include "nic/explain.h"

struct fault_context nic_fault_context(const struct nic_qp *qp, enum fault_point point)
{
	bool has_peer = qp->attr.ah_attr.is_global;

	return (struct fault_context){
		.point = point,
		.device = qp->engine->spec,
		.qpn = qp->qpn,
		.nth_qp = qp->serial,
		.peer = has_peer ? (const struct gid *)&qp->attr.ah_attr.grh.dgid : NULL,
		/* The one GSI QP serves every port. */
		.port = qp->is_gsi && qp->engine->spec->adapter.port_count > 1 ? 0
		                                                               : qp->attr.port_num,
		.is_reliable = qp->transport == PACKET_RC,
		.is_gsi = qp->is_gsi,
		.has_srq = qp->srq,
	};
}

/* Every engine follows the port's state, and the first one tells the driver. */
static void announce(struct nic_engine *engine, enum hw_eqe_type event)
{
	if (engine->index == 0)
		nic_notify(engine, &engine->port.notifiers[0], event);
}

static void set_ports_down(struct nic_engine *engine, const struct fault_conditions *conditions)
{
	unsigned changed =
		engine->index == 0 ? conditions->ports_down ^ engine->port.ports_down : 0;

	for (unsigned port = HW_PORT; port <= MAX_PORTS; port++) {
		if (!(changed >> port & 1))
			continue;
		nic_notify(engine, &engine->port.notifiers[port],
		           conditions->ports_down >> port & 1 ? HW_EQE_PORT_DOWN
		                                              : HW_EQE_PORT_ACTIVE);
		/* A fault of the host is counted once, where it is published. */
		if (conditions->ports_down_in_process >> port & 1)
			nic_port_counters(engine, port_key(engine->spec->name, port))
				->values[COUNT_LINK_DOWNED]++;
	}
	engine->port.ports_down = conditions->ports_down;
	engine->port.ports_down_for_good = conditions->ports_down_for_good;
}

static void change_gids(struct nic_engine *engine)
{
	engine->port.gid_changed = !engine->port.gid_changed;
	for (unsigned i = 0; i < engine->spec->gid_count; i++)
		engine->port.gids[i] = gid_after_change(engine->port.gids[i]);
	engine->link->ops->readdress(engine->link, engine->port.gids);
	announce(engine, HW_EQE_GID_CHANGE);
}

/* Linux takes the old entries out of the device, although connected QPs still refer to them. */
static void reindex_gids(struct nic_engine *engine, bool is_reindexed)
{
	engine->port.first_gid_index =
		is_reindexed ? gid_table_first_after_flap(engine->spec->gid_count) : 0;
	list_for_each(node, &engine->all_qps)
		container_of(node, struct nic_qp, link)->has_lost_gid = true;
	announce(engine, HW_EQE_GID_CHANGE);
}

static void apply_conditions(struct nic_engine *engine, struct fault_conditions conditions)
{
	nic_direct_revoke_all(engine);
	/* Once halted, the device finishes its round only to publish work that is already done. */
	if (conditions.removed && !engine->halted)
		engine->nic->is_removed = true;
	engine->halted |= conditions.dead;
	if (engine->halted)
		return;
	set_ports_down(engine, &conditions);
	engine->port.down = conditions.port_down;
	engine->port.down_for_good = conditions.port_down_for_good;
	engine->port.gid_will_return = conditions.gid_will_return || conditions.lacks_addresses;
	if (conditions.lacks_addresses != engine->port.lacks_addresses)
		announce(engine, HW_EQE_GID_CHANGE);
	engine->port.lacks_addresses = conditions.lacks_addresses;
	if (conditions.gid_changed != engine->port.gid_changed)
		change_gids(engine);
	if (conditions.gids_reindexed != (engine->port.first_gid_index != 0))
		reindex_gids(engine, conditions.gids_reindexed);
	if (conditions.neighbor_updates != engine->port.neighbor_updates)
		announce(engine, HW_EQE_NEIGHBOR_UPDATE);
	engine->port.neighbor_updates = conditions.neighbor_updates;
	nic_gsi_take_on(engine, &conditions);
}

static void kill_process(struct nic_engine *engine)
{
	nic_direct_revoke_all(engine);
	engine->link->ops->flush(engine->link, TIME_NEVER);
	engine->faults->hooks.kill(engine->faults->hooks.context);
	engine->halted = true;
	nic_reread_rules(engine->nic);
}

static void stall(struct nic_qp *qp, const struct fault_rule *rule)
{
	nic_direct_revoke_qp(qp);
	qp->stalled_by = rule;
	nic_note_stall(qp, STALL_INJECTED, nic_now_ns(qp->engine));
	list_append(&qp->engine->stalled, &qp->stalled);
}

static bool is_working(const struct nic_qp *qp)
{
	return qp->attr.qp_state != IBV_QPS_RESET && qp->attr.qp_state != IBV_QPS_ERR;
}

static void fail_qps_of_srq(struct nic_engine *engine, const struct nic_srq *srq)
{
	list_for_each(node, &engine->all_qps) {
		struct nic_qp *qp = container_of(node, struct nic_qp, link);

		if (qp->srq == srq && is_working(qp))
			nic_qp_fail(qp, HW_EQE_QP_FATAL);
	}
}

static void break_srq(struct nic_engine *engine, struct nic_srq *srq)
{
	if (!atomic_exchange(&srq->is_broken, true))
		nic_notify(engine, &srq->notifiers[engine->index], HW_EQE_SRQ_ERROR);
	fail_qps_of_srq(engine, srq);
	srq->has_just_broken = engine->has_siblings;
	nic_reread_rules(engine->nic);
}

/* A fault of the device takes effect here at once, and on the other engines after this run. */
static void inject_into_device(struct nic_engine *engine)
{
	engine->fired_conditions = faults_conditions_in_device(engine->faults, engine->spec);
	engine->has_fired_conditions = engine->has_siblings;
	apply_conditions(engine, engine->fired_conditions);
	nic_reread_rules(engine->nic);
}

void nic_inject(struct nic_qp *qp, const struct fault_rule *rule, enum fault_point point)
{
	struct nic_engine *engine = qp->engine;

	/* Acknowledge the requests that arrived before the fault. */
	nic_send_responses(engine);
	if (fault_rule_target(rule) == TARGET_DEVICE) {
		inject_into_device(engine);
		return;
	}
	switch (rule->kind) {
	case FAULT_KILL:
		kill_process(engine);
		break;
	case FAULT_CQ_ERROR:
		nic_cq_break(point == POINT_WR ? qp->send_cq.cq : qp->recv_cq.cq);
		nic_qp_fail(qp, HW_EQE_QP_FATAL);
		break;
	case FAULT_SRQ_ERROR:
		break_srq(engine, qp->srq);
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

static void apply_request(struct nic_engine *engine, const struct fault_request *request)
{
	list_for_each(node, &engine->all_qps) {
		struct nic_qp *qp = container_of(node, struct nic_qp, link);
		struct fault_context context = nic_fault_context(qp, POINT_WR);

		if (!qp->is_gsi && is_working(qp) &&
		    faults_request_matches(engine->faults, request, &context))
			nic_inject(qp, request->rule, POINT_WR);
	}
}

/* Responses that arrived during a stall were dropped, so an RC QP retransmits. */
static void end_stalls(struct nic_engine *engine)
{
	list_for_each_safe(node, &engine->stalled) {
		struct nic_qp *qp = container_of(node, struct nic_qp, stalled);

		if (faults_is_in_force(engine->faults, qp->stalled_by))
			continue;
		qp->stalled_by = NULL;
		nic_end_stall(qp);
		list_remove(node);
		if (qp->attr.qp_state == IBV_QPS_ERR)
			nic_notify(engine, &qp->notifier, HW_EQE_QP_STOPPED);
		else if (qp->transport == PACKET_RC)
			nic_requester_go_back(qp);
		else
			nic_qp_wake(qp);
	}
}

static void end_cqe_delays(struct nic_engine *engine)
{
	list_for_each(node, &engine->all_qps) {
		struct nic_qp *qp = container_of(node, struct nic_qp, link);

		nic_end_delay_at_pause(&qp->send_cq);
		nic_end_delay_at_pause(&qp->recv_cq);
	}
}

static void fail_qps_of_broken_srqs(struct nic *nic, struct nic_engine *engine)
{
	list_for_each(node, &engine->all_qps) {
		struct nic_srq *srq = container_of(node, struct nic_qp, link)->srq;

		if (!srq || !srq->has_just_broken)
			continue;
		srq->has_just_broken = false;
		nic_for_each_engine(user, nic)
			fail_qps_of_srq(user, srq);
	}
}

/*
 * Passes on what a rule did as it fired on one engine. The rule may have healed since, and the
 * driver must still hear that the port was down.
 */
static void spread_firings(struct nic *nic)
{
	const struct nic_engine *source = NULL;
	bool is_halted = false;

	nic_for_each_engine(engine, nic) {
		source = engine->has_fired_conditions ? engine : source;
		engine->has_fired_conditions = false;
		is_halted |= engine->halted;
		fail_qps_of_broken_srqs(nic, engine);
	}
	nic_for_each_engine(engine, nic) {
		if (source && engine != source)
			apply_conditions(engine, source->fired_conditions);
		engine->halted |= is_halted;
	}
}

static void apply_fault_rules(struct nic *nic)
{
	struct nic_engine *first = nic->engines[0];
	struct fault_request request;

	nic->rules_revision = nic->faults->revision;
	if (first->has_siblings)
		spread_firings(nic);

	struct fault_conditions conditions = faults_conditions_in_device(nic->faults, nic->spec);

	nic_for_each_engine(engine, nic)
		apply_conditions(engine, conditions);
	while (!first->halted && faults_take_request(nic->faults, nic->spec, &request)) {
		nic_for_each_engine(engine, nic)
			apply_request(engine, &request);
	}
	nic_for_each_engine(engine, nic) {
		end_stalls(engine);
		nic_direct_offer_all(engine);
		if (nic->faults->pause_ends_ns)
			end_cqe_delays(engine);
	}

	uint64_t due_ns = faults_next_due_ns(nic->faults);

	if (due_ns == TIME_NEVER)
		timer_stop(&first->timers, &nic->rule_timer);
	else
		timer_start(&first->timers, &nic->rule_timer, due_ns);
}

static bool are_all_halted(const struct nic *nic)
{
	nic_for_each_engine(engine, nic)
		if (!engine->halted)
			return false;
	return true;
}

bool nic_rules_have_changed(const struct nic *nic)
{
	return load_relaxed(&nic->rules_revision) != load_relaxed(&nic->faults->revision) &&
	       !(load_relaxed(&nic->hw.interrupts) & HW_INTERRUPT_DEAD);
}

void nic_apply_fault_rules_on_all(struct nic *nic)
{
	while (nic_rules_have_changed(nic) && !are_all_halted(nic))
		apply_fault_rules(nic);
}

void nic_apply_fault_rules(struct nic_engine *engine)
{
	if (!nic_rules_have_changed(engine->nic))
		return;
	if (engine->has_siblings)
		nic_run_all_soon(engine);
	else
		nic_apply_fault_rules_on_all(engine->nic);
}

void nic_reread_rules(struct nic *nic)
{
	nic->rules_revision = nic->faults->revision - 1;
}

void nic_on_rule_timer(struct timer *timer)
{
	struct nic *nic = container_of(timer, struct nic, rule_timer);

	nic_reread_rules(nic);
	nic_apply_fault_rules(nic->engines[0]);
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
	faults_ask_in_device(qp->engine->faults, &context, &hits);
	for (unsigned i = 0; i < hits.count; i++) {
		if (hits.rules[i]->kind == FAULT_CQE_ERROR)
			error = hits.rules[i]->vendor_error;
		nic_inject(qp, hits.rules[i], point);
	}
	return error;
}

static bool can_still_serve(const struct nic_qp *qp)
{
	return !qp->engine->halted && !qp->stalled_by && nic_qp_accepts_packets(qp) &&
	       !nic_port_is_cut(qp);
}

bool nic_request_survives_faults(struct nic_qp *qp, const struct packet *packet,
                                 const struct gid *sender, enum hw_error *error)
{
	struct faults *faults = qp->engine->faults;
	bool needs_receive = nic_packet_needs_receive(packet);
	bool is_send = packet->opcode == PACKET_SEND;

	*error = HW_OK;
	if (needs_receive && qp->srq && qp->srq->is_broken) {
		break_srq(qp->engine, qp->srq);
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
