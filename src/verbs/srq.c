/* Shared receive queues. */
#include "diag/misuse.h"
#include "diag/stats.h"
#include "verbs/adapter.h"
#include "verbs/chain.h"
#include "verbs/entry.h"
#include "verbs/operations.h"
#include "verbs/xrc.h"

static void on_event(struct drv_srq *drv, enum ibv_event_type event)
{
	object_raise_event(&container_of(drv, struct sn_srq, drv)->object, event,
	                   (struct fault_context){ 0 }, drv->id);
}

static int destroy_srq(void *object)
{
	struct sn_srq *srq = object;
	int error = drv_srq_destroy(&srq->drv);

	if (error)
		return error;
	stats_counters_destroy(srq->drv.counters);
	if (srq->xrcd)
		xrcd_of(srq->xrcd)->users--;
	return 0;
}

static const int srq_events[] = { IBV_EVENT_SRQ_LIMIT_REACHED, IBV_EVENT_SRQ_ERR };

static const struct object_kind srq_kind = {
	.create_verb = VERB_CREATE_SRQ,
	.destroy_verb = VERB_DESTROY_SRQ,
	.size = sizeof(struct sn_srq),
	.destroy = destroy_srq,
	.event_types = srq_events,
	.event_count = ARRAY_SIZE(srq_events),
};

/* `xrcd` and `cq` are NULL for a basic SRQ. */
static struct ibv_srq *create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init,
                                  struct ibv_xrcd *xrcd, struct ibv_cq *cq)
{
	if (replace_inherited_pd(&pd) ||
	    set_errno(adapter_check_srq(spec_of(pd->context), &init->attr)))
		return NULL;

	struct sn_srq *srq = object_new(pd->context, &srq_kind);

	if (!srq)
		return NULL;
	if (xrcd) {
		srq->xrcd = xrcd;
		srq->cq = cq;
		srq->drv.xrcd = &xrcd_of(xrcd)->domain->drv;
		srq->drv.cq = &cq_of(cq)->drv;
	}
	srq->drv.on_event = on_event;
	srq->drv.counters = stats_counters_create(spec_of(pd->context), STATS_SRQ);

	int error = srq->drv.counters ? drv_srq_create(&pd_of(pd)->drv, &srq->drv, &init->attr)
	                              : ENOMEM;

	if (error && srq->drv.counters)
		stats_counters_destroy(srq->drv.counters);
	if (!error && xrcd)
		xrcd_of(xrcd)->users++;
	srq->ibv = (struct ibv_srq){
		.context = pd->context,
		.srq_context = init->srq_context,
		.pd = pd,
		.handle = srq->drv.id,
	};
	return object_finish_create(&srq->object, error, &srq->ibv);
}

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	return create_srq(pd, init, NULL, NULL);
}

static struct ibv_srq *create_xrc_srq(struct ibv_srq_init_attr_ex *init)
{
	struct ibv_xrcd *xrcd = init->comp_mask & IBV_SRQ_INIT_ATTR_XRCD ? init->xrcd : NULL;
	struct ibv_cq *cq = init->comp_mask & IBV_SRQ_INIT_ATTR_CQ ? init->cq : NULL;
	struct ibv_pd *pd = init->pd;

	explain_set_current_verb("ibv_create_srq");
	if (replace_inherited_pd(&pd) || set_errno(xrcd_check(xrcd, pd->context)))
		return NULL;
	if (!cq || cq->context != pd->context)
		return null_with_errno(REFUSAL(
			EINVAL,
			"an XRC SRQ needs a cq of the PD's context, and its bit in comp_mask"));
	if (set_errno(refuse_if_destroyed_by_child(&cq_of(cq)->object)))
		return NULL;
	return create_srq(pd, (struct ibv_srq_init_attr *)init, xrcd, cq);
}

struct ibv_srq *verbs_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init)
{
	enum ibv_srq_type type =
		init->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? init->srq_type : IBV_SRQT_BASIC;

	if (init->comp_mask >= IBV_SRQ_INIT_ATTR_TM ||
	    (type != IBV_SRQT_BASIC && type != IBV_SRQT_XRC))
		return null_with_errno(EOPNOTSUPP);
	if (!(init->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !init->pd ||
	    !is_of_context(init->pd, context))
		return null_with_errno(EINVAL);
	if (type == IBV_SRQT_XRC)
		return create_xrc_srq(init);
	/* struct ibv_srq_init_attr_ex begins with the members of struct ibv_srq_init_attr. */
	return ibv_create_srq(init->pd, (struct ibv_srq_init_attr *)init);
}

int verbs_get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
	if (!srq_of(srq)->xrcd)
		return set_errno(
			REFUSAL(EOPNOTSUPP, "only an XRC SRQ has a number for peers to use"));
	*number = srq_of(srq)->drv.id;
	return 0;
}

EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	misuse_crash_if_null(srq, __func__);
	return object_destroy(&srq_of(srq)->object);
}

static int resize(struct ibv_srq *srq, uint32_t *max_wr)
{
	const struct device_spec *spec = spec_of(srq->context);

	/* Linux's mlx5 driver refuses it with this errno. */
	if (!adapter_has(&spec->adapter, FEATURE_SRQ_RESIZE))
		return adapter_refuse(EINVAL, "%s cannot resize an SRQ (srq-resize=no)",
		                      spec->name);
	if (adapter_check_limit(spec, LIMIT_SRQ_WR, "max_wr", *max_wr))
		return EINVAL;
	return drv_srq_resize(&srq_of(srq)->drv, max_wr);
}

EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	if (verb_precheck_object(&srq_of(srq)->object, VERB_MODIFY_SRQ))
		return errno;
	if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
		return set_errno(EINVAL);
	if (mask == (IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT) && attr->srq_limit > attr->max_wr)
		return set_errno(EINVAL);

	int error = mask & IBV_SRQ_MAX_WR ? resize(srq, &attr->max_wr) : 0;

	if (!error && (mask & IBV_SRQ_LIMIT))
		error = drv_srq_arm(&srq_of(srq)->drv, attr->srq_limit);
	return set_errno(error);
}

EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	return verb_precheck_object(&srq_of(srq)->object, VERB_QUERY_SRQ)
	               ? errno
	               : set_errno(drv_srq_query(&srq_of(srq)->drv, attr));
}

int verbs_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct drv_srq *drv = &srq_of(srq)->drv;

	if (faults_have_rule_at(context_of(srq->context)->device->faults, POINT_VERB))
		return set_errno(chain_post_srq_recv(drv, wr, bad_wr));
	return set_errno(DEFERRING_SIGNAL_CALLS(drv_srq_post(drv, wr, bad_wr)));
}
