/* Queue pairs. */
#include "diag/misuse.h"
#include "diag/stats.h"
#include "driver/multicast.h"
#include "driver/points.h"
#include "verbs/adapter.h"
#include "verbs/chain.h"
#include "verbs/entry.h"
#include "verbs/operations.h"
#include "verbs/pause.h"
#include "verbs/route.h"
#include "verbs/strict.h"
#include "verbs/xrc.h"

static void on_event(struct drv_qp *drv, enum ibv_event_type event)
{
	struct gid peer;

	object_raise_event(&container_of(drv, struct sn_qp, drv)->object, event,
	                   drv_fault_context(drv, POINT_EVENT, &peer), drv->qpn);
}

static int destroy_qp(void *qp)
{
	struct drv_qp *drv = &((struct sn_qp *)qp)->drv;

	drv_qp_destroy(drv);
	stats_counters_destroy(drv->counters);
	qp_ex_destroy(&((struct sn_qp *)qp)->batch);
	return 0;
}

static const int qp_events[] = {
	IBV_EVENT_QP_FATAL,   IBV_EVENT_QP_REQ_ERR,          IBV_EVENT_QP_ACCESS_ERR,
	IBV_EVENT_SQ_DRAINED, IBV_EVENT_QP_LAST_WQE_REACHED, IBV_EVENT_COMM_EST,
};

static const struct object_kind qp_kind = {
	.create_verb = VERB_CREATE_QP,
	.destroy_verb = VERB_DESTROY_QP,
	.size = sizeof(struct sn_qp),
	.destroy = destroy_qp,
	.event_types = qp_events,
	.event_count = ARRAY_SIZE(qp_events),
};

static bool has_valid_queues(const struct ibv_context *context, const struct ibv_qp_init_attr *init)
{
	return init->send_cq && init->send_cq->context == context && init->recv_cq &&
	       init->recv_cq->context == context && (!init->srq || init->srq->context == context);
}

static int check_queue(struct sn_object *queue)
{
	return refuse_if_inherited(queue->context) ? EIO : refuse_if_destroyed_by_child(queue);
}

/* Checks that the QP's CQs and SRQ are not the parent's, and that no child has destroyed them. */
static int check_queues(const struct ibv_qp_init_attr *init)
{
	int error = init->send_cq ? check_queue(&cq_of(init->send_cq)->object) : 0;

	if (!error && init->recv_cq)
		error = check_queue(&cq_of(init->recv_cq)->object);
	return error || !init->srq ? error : check_queue(&srq_of(init->srq)->object);
}

static int create_in_driver(struct drv_pd *pd, struct drv_qp *qp, struct drv_qp_init *request)
{
	enum stats_kind kind = request->type == IBV_QPT_UC ? STATS_UC : STATS_RC;

	qp->on_event = on_event;
	qp->counters = stats_counters_create(pd->device->spec,
	                                     request->type == IBV_QPT_UD ? STATS_UD : kind);
	if (!qp->counters)
		return ENOMEM;

	int error = drv_qp_create(pd, qp, request);

	if (error)
		stats_counters_destroy(qp->counters);
	return error;
}

/* `send_ops` points to the send_ops_flags of an extended QP, or is NULL. */
static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init,
                                const uint64_t *send_ops)
{
	explain_set_current_verb("ibv_create_qp");
	if (replace_inherited_pd(&pd) || set_errno(check_queues(init)) ||
	    set_errno(adapter_check_qp(spec_of(pd->context), init)))
		return NULL;
	/*
	 * Some unsupported types need no CQs, and must not crash below. The driver refuses the
	 * rest.
	 */
	if (!drv_qp_type_is_supported(init->qp_type) && !has_valid_queues(pd->context, init))
		return null_with_errno(
			REFUSAL(EOPNOTSUPP, "qp_type is %d, and this device has RC, UC, UD and XRC",
		                init->qp_type));
	if (!init->send_cq || !init->recv_cq)
		misuse_crash("a QP was created with no %s (rdma_create_qp supplies one only if %s "
		             "is not 0)",
		             init->send_cq ? "recv_cq" : "send_cq",
		             init->send_cq ? "max_recv_wr" : "max_send_wr");
	if (init->srq && srq_of(init->srq)->xrcd)
		return null_with_errno(REFUSAL(EINVAL, "a QP cannot be created on an XRC SRQ"));
	if (!has_valid_queues(pd->context, init))
		return null_with_errno(
			REFUSAL(EINVAL, "send_cq, recv_cq and srq must be of the PD's context"));

	struct sn_qp *qp = object_new(pd->context, &qp_kind);
	struct drv_qp_init request = {
		.type = init->qp_type,
		.send_cq = &cq_of(init->send_cq)->drv,
		.recv_cq = &cq_of(init->recv_cq)->drv,
		.srq = init->srq ? &srq_of(init->srq)->drv : NULL,
		.cap = init->cap,
		.signal_all = init->sq_sig_all,
	};

	if (!qp)
		return NULL;

	int error = create_in_driver(&pd_of(pd)->drv, &qp->drv, &request);

	init->cap = request.cap;
	qp->ibv = (struct ibv_qp){
		.context = pd->context,
		.qp_context = init->qp_context,
		.pd = pd,
		.send_cq = init->send_cq,
		.recv_cq = init->qp_type == IBV_QPT_XRC_SEND ? NULL : init->recv_cq,
		.srq = init->srq,
		.handle = qp->drv.qpn,
		.qp_num = qp->drv.qpn,
		.state = IBV_QPS_RESET,
		.qp_type = init->qp_type,
	};
	if (!error && send_ops) {
		error = qp_ex_init(&qp->ex, *send_ops, pd_of(pd)->td != NULL);
		if (error)
			destroy_qp(qp);
	}
	return object_finish_create(&qp->object, error, &qp->ibv);
}

/* An XRC send QP ignores all that `init` says about receives. */
static struct ibv_qp *create_in_pd(struct ibv_pd *pd, struct ibv_qp_init_attr *init,
                                   const uint64_t *send_ops)
{
	if (init->qp_type != IBV_QPT_XRC_SEND)
		return create_qp(pd, init, send_ops);

	struct ibv_qp_init_attr sender = *init;

	sender.recv_cq = sender.send_cq;
	sender.srq = NULL;
	sender.cap.max_recv_wr = sender.cap.max_recv_sge = 0;

	struct ibv_qp *qp = create_qp(pd, &sender, send_ops);

	if (qp)
		init->cap = sender.cap;
	return qp;
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	if (init->qp_type == IBV_QPT_XRC_RECV)
		return null_with_errno(
			REFUSAL(EINVAL, "an XRC receive QP needs ibv_create_qp_ex, and an xrcd"));
	return create_in_pd(pd, init, NULL);
}

struct ibv_qp *verbs_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
	uint32_t extras =
		init->comp_mask & ~(uint32_t)(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD |
	                                      IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);
	bool has_send_ops = init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;

	if (extras && (extras != IBV_QP_INIT_ATTR_CREATE_FLAGS || init->create_flags))
		return null_with_errno(EOPNOTSUPP);
	if (init->qp_type == IBV_QPT_XRC_RECV)
		return xrc_create_receive_qp(context, init);
	if (has_send_ops && (adapter_check_operations(spec_of(context), init->send_ops_flags) ||
	                     !qp_ex_supports(init->qp_type, init->send_ops_flags)))
		return null_with_errno(EOPNOTSUPP);
	if ((init->comp_mask & IBV_QP_INIT_ATTR_PD) && !init->pd)
		misuse_crash("ibv_create_qp_ex was given IBV_QP_INIT_ATTR_PD, but no pd");
	if (!(init->comp_mask & IBV_QP_INIT_ATTR_PD) || !is_of_context(init->pd, context))
		return null_with_errno(EINVAL);
	/* struct ibv_qp_init_attr_ex begins with the members of struct ibv_qp_init_attr. */
	return create_in_pd(init->pd, (struct ibv_qp_init_attr *)init,
	                    has_send_ops ? &init->send_ops_flags : NULL);
}

EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	misuse_crash_if_null(qp, __func__);
	if (object_destroy_is_handed_off(&qp_of(qp)->object))
		return object_destroy(&qp_of(qp)->object);

	int error = verb_precheck_qp(qp, VERB_DESTROY_QP, NULL);

	/*
	 * ibv_create_qp(3) says that an attached QP cannot be destroyed. Closing the context
	 * destroys it anyway.
	 */
	if (!error && drv_qp_is_attached(&qp_of(qp)->drv))
		return set_errno(
			REFUSAL(EBUSY, "QP %u is still attached to a multicast group", qp->qp_num));
	if (error)
		object_counts_exempt_from_leaks(&qp_of(qp)->object.counted);
	return error ? error : object_destroy_prechecked(&qp_of(qp)->object);
}

/* The GID alone names a group, on either link layer. */
EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	int error = verb_precheck_qp(qp, VERB_ATTACH_MCAST, NULL);

	if (!error)
		error = adapter_require(spec_of(qp->context), FEATURE_MULTICAST, "multicast");
	return set_errno(error ? error : drv_qp_attach(&qp_of(qp)->drv, (const struct gid *)gid));
}

EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	if (context_is_inherited(context_of(qp->context)))
		return set_errno(inherited_detach(&qp_of(qp)->object, (const struct gid *)gid));

	int error = verb_precheck_qp(qp, VERB_DETACH_MCAST, NULL);

	return set_errno(error ? error : drv_qp_detach(&qp_of(qp)->drv, (const struct gid *)gid));
}

/* Atomic, since programs read qp->state, and may modify and query from several threads. */
static void store_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	__atomic_store_n(&qp->state, state, __ATOMIC_RELAXED);
}

static void move_to_err_later(void *qp)
{
	(void)ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
}

static void reset_later(void *qp)
{
	(void)ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE);
}

static bool is_teardown(const struct ibv_qp_attr *attr, int mask)
{
	return mask == IBV_QP_STATE &&
	       (attr->qp_state == IBV_QPS_ERR || attr->qp_state == IBV_QPS_RESET);
}

/* Changes the address in `attr` into one for the driver. */
static int check_address(struct sn_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	unsigned port = mask & IBV_QP_PORT ? attr->port_num : given_address_of(qp)->port;

	if (!(mask & IBV_QP_AV))
		return 0;

	int error = route_translate(qp->ibv.context, &attr->ah_attr);

	if (!error && port && attr->ah_attr.is_global && attr->ah_attr.port_num != port)
		return REFUSAL(EINVAL, "the address's port_num is %u, but QP %u is on port %u",
		               attr->ah_attr.port_num, qp->ibv.qp_num, port);
	return error;
}

static int modify(struct sn_qp *qp, const struct ibv_qp_attr *given, int mask)
{
	struct sn_context *context = qp->object.context;
	struct ibv_qp_attr attr = { 0 };

	/* Programs built before `rate_limit` was added have a struct that ends there. */
	memcpy(&attr, given, offsetof(struct ibv_qp_attr, rate_limit));

	int error = adapter_check_modify(context->device->spec, &attr, mask);

	if (!error)
		error = check_address(qp, &attr, mask);
	if (!error)
		error = strict_check_modify(context->device, &attr, mask);
	if (!error)
		error = drv_qp_modify(controlled_qp(qp), &attr, (uint32_t)mask);
	if (!error && (mask & IBV_QP_PORT))
		given_address_of(qp)->port = given->port_num;
	if (!error && (mask & IBV_QP_AV)) {
		lock_acquire(&controlled_qp(qp)->modify_lock);
		given_address_of(qp)->address = given->ah_attr;
		lock_release(&controlled_qp(qp)->modify_lock);
	}
	return error;
}

static void query(struct sn_qp *qp, struct ibv_qp_attr *attr)
{
	drv_qp_query(controlled_qp(qp), attr);
	/* The driver has an address only if the QP was given one since its last RESET. */
	if (!attr->ah_attr.port_num)
		return;
	lock_acquire(&controlled_qp(qp)->modify_lock);
	attr->ah_attr = given_address_of(qp)->address;
	lock_release(&controlled_qp(qp)->modify_lock);
	if (!attr->ah_attr.is_global)
		attr->ah_attr.grh = (struct ibv_global_route){ 0 };
}

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	/* The interrupted post or poll holds locks, so move the QP when that returns. */
	if (in_signal_handler_over_data_path() && is_teardown(attr, mask))
		return set_errno(defer_call(
			attr->qp_state == IBV_QPS_ERR ? move_to_err_later : reset_later, qp));

	int error = verb_precheck_qp(qp, VERB_MODIFY_QP, mask & IBV_QP_STATE ? attr : NULL);

	if (!error)
		error = modify(qp_of(qp), attr, mask);
	if (!error && (mask & IBV_QP_STATE))
		store_state(qp, attr->qp_state);
	apply_pause_rule_on_return(VERB_RETURN_MODIFY_QP);
	return set_errno(error);
}

EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
                        struct ibv_qp_init_attr *init)
{
	if (mask & ~(IBV_QP_RATE_LIMIT - 1))
		return set_errno(REFUSAL(EOPNOTSUPP,
		                         "attr_mask is %#x, but libibverbs queries only the bits "
		                         "below IBV_QP_RATE_LIMIT",
		                         mask));
	if (verb_precheck_qp(qp, VERB_QUERY_QP, NULL) ||
	    set_errno(adapter_require(spec_of(qp->context), FEATURE_QUERY_QP, "ibv_query_qp")))
		return errno;
	query(qp_of(qp), attr);
	*init = (struct ibv_qp_init_attr){
		.qp_context = qp->qp_context,
		.send_cq = qp->send_cq,
		.recv_cq = qp->recv_cq,
		.srq = qp->srq,
		.cap = attr->cap,
		.qp_type = qp->qp_type,
		.sq_sig_all = qp_of(qp)->drv.signal_all,
	};
	if (mask & IBV_QP_STATE)
		store_state(qp, attr->qp_state);
	return 0;
}

/* Returns 0, for no guarantee: a message's last word is written last, but the rest in any order. */
EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	return 0;
}

/* The chain_post functions are the slow path, on which a fault rule may fail the call. */
int verbs_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct drv_qp *drv = &qp_of(qp)->drv;

	if (faults_have_rule_at(drv->device->faults, POINT_VERB))
		return set_errno(chain_post_send(drv, wr, bad_wr));
	return set_errno(DEFERRING_SIGNAL_CALLS(drv_qp_post_send(drv, wr, bad_wr)));
}

int verbs_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct drv_qp *drv = &qp_of(qp)->drv;

	if (faults_have_rule_at(drv->device->faults, POINT_VERB))
		return set_errno(chain_post_recv(drv, wr, bad_wr));
	return set_errno(DEFERRING_SIGNAL_CALLS(drv_qp_post_recv(drv, wr, bad_wr)));
}
