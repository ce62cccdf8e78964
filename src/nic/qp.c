/* Creates and destroys the device's QPs, and carries out their state transitions (IBA 10.3.1). */
#include "nic/qp.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "fault/points.h"
#include "nic/completer.h"
#include "nic/counters.h"
#include "nic/direct.h"
#include "nic/explain.h"
#include "nic/qp_attr.h"
#include "nic/xrc.h"

static void handle_send_doorbell(struct nic_pending_doorbell *doorbell)
{
	nic_requester_fetch(container_of(doorbell, struct nic_qp, doorbell));
}

static int take_qpn(struct nic_engine *engine, uint32_t *qpn)
{
	struct id_pool *pool = &engine->qpns;
	uint32_t first;

	if (engine->nic->qp_count >= HW_MAX_QP)
		return ENOMEM;
	if (pool->free == 0) {
		int error = engine->link->ops->lease_qpns(engine->link, &first);

		if (!error)
			error = id_pool_add(pool, first >> HW_SUBTYPE_BITS, LINK_QPN_BLOCK);
		if (error)
			return error;
		if (engine->link->network && engine->link->network->needs_random_ids)
			id_pool_shuffle(pool);
	}
	*qpn = id_pool_take(pool) << HW_SUBTYPE_BITS;
	if (timer_heap_reserve(&engine->timers, pool->total * NIC_TIMERS_PER_QP + NIC_OWN_TIMERS) ==
	    0)
		return 0;
	id_pool_give_back(pool, *qpn >> HW_SUBTYPE_BITS);
	return ENOMEM;
}

/*
 * Clears everything that a move to RESET clears. The requester and responder are already stopped.
 */
static void reset_context(struct nic_qp *qp, uint32_t epoch)
{
	qp->attr = (struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET };
	qp->mtu_log2 = mtu_log2_of(IBV_MTU_4096);
	qp->is_remote = false;
	qp->max_payload = qp->engine->link->max_payload;
	qp->read_piece = HW_MAX_MESSAGE;
	qp->requests.producer = qp->response_buffers.producer = qp->receives.producer = 0;
	qp->memory_ops.producer = qp->receives.consumer = 0;
	qp->send_cq.last.queue = qp->recv_cq.last.queue = 0;
	qp->lost_to = qp->stalled_by = NULL;
	nic_end_stall(qp);
	list_remove(&qp->stalled);
	qp->dropped_permanently[0] = qp->dropped_permanently[1] = false;
	qp->receive.held = false;
	qp->responder = (struct nic_responder){ 0 };
	nic_reorder_init(&qp->reorder);
	nic_requester_init(&qp->requester);
	nic_notifier_init(&qp->notifier, qp->qpn, epoch);
}

static void set_type(struct nic_qp *qp, enum ibv_qp_type type)
{
	bool is_xrc = type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV;

	qp->type = (uint8_t)type;
	if (type == IBV_QPT_RC || is_xrc)
		qp->transport = PACKET_RC;
	else
		qp->transport = type == IBV_QPT_UC ? PACKET_UC : PACKET_UD;
	qp->packet_transport = is_xrc ? PACKET_XRC : qp->transport;
}

static void attach_rings(struct nic_qp *qp, struct hw_create_qp *request)
{
	qp->requests.ring = request->requests;
	qp->memory_ops.ring = request->memory_ops;
	qp->response_buffers.ring = request->response_buffers;
	qp->receives.ring = request->receives;
	qp->doorbell.answer = handle_send_doorbell;
	request->doorbells = (struct hw_qp_doorbells){
		.send = (struct hw_send_doorbell *)qp,
		.requests = &qp->requests.producer,
		.memory_ops = &qp->memory_ops.producer,
		.response_buffers = &qp->response_buffers.producer,
		.receives = &qp->receives.producer,
	};
}

int nic_qp_create(struct nic *nic, struct hw_create_qp *request, uint32_t *qpn)
{
	struct nic_cq *send_cq = id_table_find(&nic->cqs, request->send_cq);
	struct nic_cq *recv_cq = id_table_find(&nic->cqs, request->recv_cq);
	struct nic_srq *srq = id_table_find(&nic->srqs, request->srq);

	if (!send_cq || !recv_cq || (request->srq && !srq))
		return EINVAL;

	struct nic_engine *engine = send_cq->engine;
	int error = request->is_gsi ? nic_gsi_prepare(engine) : 0;

	if (error)
		return error;

	struct nic_qp *qp = calloc(1, sizeof(*qp));

	error = qp ? take_qpn(engine, qpn) : ENOMEM;
	if (error)
		goto free_qp;
	qp->engine = engine;
	qp->qpn = *qpn;
	qp->serial = request->serial;
	qp->stall = request->stall;
	qp->pd = request->pd;
	set_type(qp, request->type);
	qp->srq = srq;
	qp->counters = &engine->fallback_counters;
	attach_rings(qp, request);
	list_init(&qp->link);
	list_init(&qp->stalled);
	list_init(&qp->turn);
	list_init(&qp->answering);
	reset_context(qp, request->epoch);
	error = id_table_insert(&engine->qps, *qpn >> HW_SUBTYPE_BITS, qp);
	if (error)
		goto give_back_qpn;
	nic_cq_user_init(&qp->send_cq, qp, send_cq);
	nic_cq_user_init(&qp->recv_cq, qp, recv_cq);
	list_append(&engine->all_qps, &qp->link);
	nic->qp_count++;
	if (recv_cq->engine != engine)
		nic->has_shared_cq = true;
	if (request->is_gsi)
		nic_gsi_attach(qp);
	return 0;

give_back_qpn:
	id_pool_give_back(&engine->qpns, *qpn >> HW_SUBTYPE_BITS);
free_qp:
	free(qp);
	return error;
}

void nic_qp_stop_sending(struct nic_qp *qp)
{
	nic_completer_report(qp);
	nic_requester_stop(qp);
	nic_end_stall(qp);
	nic_write_delayed_cqes(&qp->send_cq);
	nic_write_delayed_cqes(&qp->recv_cq);
	if (faults_are_on(qp->engine->faults))
		faults_cancel_tags(qp->engine->faults, qp->qpn);
}

/* From here on the device touches none of the QP's memory. */
static void stop(struct nic_qp *qp)
{
	nic_direct_revoke_qp(qp);
	nic_responder_stop(qp);
	nic_qp_stop_sending(qp);
	list_remove(&qp->turn);
	qp->attr.qp_state = IBV_QPS_ERR;
	qp->has_fast_path = false;
}

void nic_qp_fail(struct nic_qp *qp, enum hw_eqe_type event)
{
	if (qp->attr.qp_state == IBV_QPS_ERR)
		return;
	stop(qp);
	nic_notify(qp->engine, &qp->notifier, event);
}

void nic_qp_query(const struct nic_qp *qp, struct hw_qp_status *status)
{
	status->attr = qp->attr;
	status->attr.cur_qp_state = qp->attr.qp_state;
	status->sends_done = qp->requester.done;
	status->withholds_flush = qp->stalled_by && qp->stalled_by->withholds_flush;
	if (qp->attr.qp_state >= IBV_QPS_RTR)
		status->attr.rq_psn = qp->responder.expected_psn;
	if (qp->attr.qp_state >= IBV_QPS_RTS)
		status->attr.sq_psn = qp->requester.unsent_psn;
}

static void stop_on_request(struct nic_qp *qp, struct hw_qp_status *status)
{
	stop(qp);
	status->returns_receive = qp->srq && qp->receive.held;
	status->receive_srq = qp->srq ? qp->srq->id : 0;
	status->receive_tag = qp->receive.wqe_id;
	qp->receive.held = false;
}

void nic_qp_destroy(struct nic_qp *qp, struct hw_qp_status *status)
{
	struct nic_engine *engine = qp->engine;

	stop_on_request(qp, status);
	nic_direct_forget_qp(qp);
	nic_notifier_cancel(&qp->notifier);
	list_remove(&qp->link);
	list_remove(&qp->stalled);
	list_remove(&qp->send_cq.link);
	list_remove(&qp->recv_cq.link);
	if (qp->is_gsi)
		nic_gsi_detach(qp);
	id_table_remove(&engine->qps, qp->qpn >> HW_SUBTYPE_BITS);
	id_pool_give_back(&engine->qpns, qp->qpn >> HW_SUBTYPE_BITS);
	engine->nic->qp_count--;
	free(qp);
}

static void enter_state(struct nic_qp *qp, enum ibv_qp_state to, const struct hw_modify_qp *request,
                        struct hw_qp_status *status)
{
	enum ibv_qp_state from = qp->attr.qp_state;

	if (to == IBV_QPS_ERR || to == IBV_QPS_RESET)
		stop_on_request(qp, status);
	qp->attr.qp_state = to;
	if (to == IBV_QPS_RESET) {
		nic_notifier_cancel(&qp->notifier);
		nic_direct_forget_qp(qp);
		if (qp->type == IBV_QPT_XRC_RECV)
			nic_xrc_leave_srq(qp);
		reset_context(qp, request->epoch);
	} else if (to == IBV_QPS_RTR) {
		assert(from == IBV_QPS_INIT);
		qp->responder.expected_psn = qp->attr.rq_psn;
	} else if (to == IBV_QPS_RTS) {
		assert(from >= IBV_QPS_RTR && from <= IBV_QPS_SQE);
		if (from == IBV_QPS_RTR)
			nic_requester_start(qp);
		if (from == IBV_QPS_SQE) {
			nic_requester_resume(qp, request);
			nic_notifier_cancel(&qp->notifier);
			qp->notifier.epoch = request->epoch;
		}
		nic_qp_wake(qp);
	} else if (to == IBV_QPS_SQD && from == IBV_QPS_RTS) {
		qp->attr.sq_draining = 1;
		nic_requester_check_drained(qp);
	}
}

/* The second lookup makes sure that the version is no newer than the address that matched. */
NOINLINE struct link_path *nic_qp_resolve_path(struct nic_qp *qp)
{
	struct link *link = qp->engine->link;
	const struct gid *gid = (const struct gid *)&qp->attr.ah_attr.grh.dgid;
	struct link_path *path = link->ops->resolve(link, gid, qp->attr.dest_qp_num);

	qp->path = NULL;
	if (!path || !path->address_version)
		return link_with_ip_fields(link, path, nic_qp_ip_fields(qp));
	qp->path_version = *path->address_version;
	if (link->ops->resolve(link, gid, qp->attr.dest_qp_num) == path)
		qp->path = path;
	return qp->path;
}

/*
 * Connects to a local peer now, because the program may drop its privileges or chroot before the
 * first packet.
 */
static void connect_path(struct nic_qp *qp)
{
	struct link *link = qp->engine->link;
	struct link_path *path = link->ops->connect ? nic_qp_path(qp) : NULL;

	if (path && !path->is_remote)
		link->ops->connect(link, path);
}

int nic_qp_modify(struct nic_qp *qp, const struct hw_modify_qp *request,
                  struct hw_qp_status *status)
{
	const struct ibv_qp_attr *attr = request->attr;
	enum ibv_qp_state to = request->mask & IBV_QP_STATE ? attr->qp_state : qp->attr.qp_state;
	int error = nic_qp_attr_check(qp, to, attr, request->mask);

	if (error)
		return error;
	if (qp->attr.qp_state == IBV_QPS_SQE && to == IBV_QPS_RTS && !request->resumes)
		return EAGAIN;

	uint32_t sends_done = qp->requester.done;

	nic_direct_revoke_qp(qp);
	nic_qp_attr_apply(qp, attr, request->mask);
	qp->path = NULL;
	if (request->mask & IBV_QP_PORT)
		qp->counters = nic_port_counters(qp->engine,
		                                 port_key(qp->engine->spec->name, attr->port_num));
	if ((request->mask & IBV_QP_AV) && qp->engine->link->network)
		nic_flow_locate_peer(qp);
	if (request->mask & IBV_QP_AV)
		connect_path(qp);
	enter_state(qp, to, request, status);
	qp->has_fast_path = qp->type == IBV_QPT_RC && !qp->is_remote &&
	                    (to == IBV_QPS_RTR || to == IBV_QPS_RTS);
	nic_direct_offer_qp(qp);
	nic_qp_query(qp, status);
	if (to == IBV_QPS_RESET)
		status->sends_done = sends_done;
	return 0;
}
