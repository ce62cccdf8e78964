/* XRC receive QPs, and the handles that the program holds to them. See xrc.h. */
#include <stdlib.h>

#include "diag/stats.h"
#include "driver/points.h"
#include "verbs/entry.h"
#include "verbs/operations.h"
#include "verbs/xrc.h"

struct receive_qp {
	struct drv_qp drv;
	struct given_address given;
	struct xrc_domain *domain;
	struct list link;    /* on the domain's list while it has a handle */
	struct list handles; /* struct sn_qp */
};

static struct receive_qp *receive_qp_of(struct drv_qp *drv)
{
	return container_of(drv, struct receive_qp, drv);
}

/* As in Linux, each handle gets the event. */
static void on_event(struct drv_qp *drv, enum ibv_event_type event)
{
	struct receive_qp *qp = receive_qp_of(drv);
	struct gid peer;

	pthread_mutex_lock(&qp->domain->lock);
	list_for_each(node, &qp->handles)
		object_raise_event(&container_of(node, struct sn_qp, handle_link)->object, event,
		                   drv_fault_context(drv, POINT_EVENT, &peer), drv->qpn);
	pthread_mutex_unlock(&qp->domain->lock);
}

static int close_handle(void *object)
{
	struct sn_qp *handle = object;
	struct receive_qp *qp = receive_qp_of(handle->shared);
	struct xrc_domain *domain = qp->domain;

	pthread_mutex_lock(&domain->lock);
	list_remove(&handle->handle_link);

	bool was_last = list_is_empty(&qp->handles);

	if (was_last)
		list_remove(&qp->link);
	pthread_mutex_unlock(&domain->lock);
	if (was_last) {
		drv_qp_destroy(&qp->drv);
		stats_counters_destroy(qp->drv.counters);
		free(qp);
	}
	xrcd_of(handle->xrcd)->users--;
	return 0;
}

static const int events[] = {
	IBV_EVENT_QP_FATAL,   IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR,
	IBV_EVENT_SQ_DRAINED, IBV_EVENT_COMM_EST,
};

#define HANDLE_KIND(verb)                                                                     \
	{                                                                                     \
		.create_verb = (verb), .destroy_verb = VERB_DESTROY_QP,                       \
		.size = sizeof(struct sn_qp), .destroy = close_handle, .event_types = events, \
		.event_count = ARRAY_SIZE(events),                                            \
	}

static const struct object_kind created_kind = HANDLE_KIND(VERB_CREATE_QP);
static const struct object_kind opened_kind = HANDLE_KIND(VERB_OPEN_QP);

static struct sn_qp *new_handle(struct ibv_context *context, struct ibv_xrcd *xrcd,
                                const struct object_kind *kind, void *qp_context)
{
	if (replace_inherited_context(&context) || set_errno(xrcd_check(xrcd, context)))
		return NULL;

	struct sn_qp *handle = object_new(context, kind);

	if (!handle)
		return NULL;
	handle->xrcd = xrcd;
	handle->ibv =
		(struct ibv_qp){ .context = context,
		                 .qp_context = qp_context,
		                 .state = kind == &opened_kind ? IBV_QPS_UNKNOWN : IBV_QPS_RESET,
		                 .qp_type = IBV_QPT_XRC_RECV };
	list_init(&handle->handle_link);
	return handle;
}

/* Needs the domain's lock. */
static void attach_handle(struct sn_qp *handle, struct receive_qp *qp)
{
	drv_xrc_init_handle(&handle->drv, &qp->drv);
	handle->shared = &qp->drv;
	handle->shared_given = &qp->given;
	handle->ibv.handle = handle->ibv.qp_num = qp->drv.qpn;
	list_append(&qp->handles, &handle->handle_link);
	xrcd_of(handle->xrcd)->users++;
}

static int create_qp_for_handle(struct sn_qp *handle)
{
	struct xrc_domain *domain = xrcd_of(handle->xrcd)->domain;
	struct receive_qp *qp = calloc(1, sizeof(*qp));
	int error = ENOMEM;

	if (!qp)
		return error;
	qp->domain = domain;
	list_init(&qp->link);
	list_init(&qp->handles);
	qp->drv.on_event = on_event;
	qp->drv.counters = stats_counters_create(spec_of(handle->ibv.context), STATS_RC);
	if (!qp->drv.counters)
		goto free_qp;
	error = drv_xrc_qp_create(&domain->drv, &qp->drv);
	if (error)
		goto destroy_counters;
	pthread_mutex_lock(&domain->lock);
	attach_handle(handle, qp);
	list_append(&domain->qps, &qp->link);
	pthread_mutex_unlock(&domain->lock);
	return 0;

destroy_counters:
	stats_counters_destroy(qp->drv.counters);
free_qp:
	free(qp);
	return error;
}

struct ibv_qp *xrc_create_receive_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
	explain_set_current_verb("ibv_create_qp");

	struct ibv_xrcd *xrcd = init->comp_mask & IBV_QP_INIT_ATTR_XRCD ? init->xrcd : NULL;
	struct sn_qp *handle = new_handle(context, xrcd, &created_kind, init->qp_context);

	if (!handle)
		return NULL;

	int error = create_qp_for_handle(handle);

	if (!error)
		init->cap = handle->shared->cap;
	return object_finish_create(&handle->object, error, &handle->ibv);
}

static int open_qp_for_handle(struct sn_qp *handle, uint32_t qpn)
{
	struct xrc_domain *domain = xrcd_of(handle->xrcd)->domain;

	pthread_mutex_lock(&domain->lock);
	list_for_each(node, &domain->qps) {
		struct receive_qp *qp = container_of(node, struct receive_qp, link);

		if (qp->drv.qpn == qpn)
			attach_handle(handle, qp);
	}
	pthread_mutex_unlock(&domain->lock);
	return handle->shared ? 0 : REFUSAL(EINVAL, "the XRC domain has no receive QP %u", qpn);
}

struct ibv_qp *verbs_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	const uint32_t required =
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;

	explain_set_current_verb("ibv_open_qp");
	if (attr->comp_mask >= IBV_QP_OPEN_ATTR_RESERVED)
		return null_with_errno(EOPNOTSUPP);
	if ((attr->comp_mask & required) != required || attr->qp_type != IBV_QPT_XRC_RECV)
		return null_with_errno(REFUSAL(
			EINVAL, "it needs a qp_num, an xrcd and the qp_type IBV_QPT_XRC_RECV, each "
				"with its bit in comp_mask"));

	void *qp_context = attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL;
	struct sn_qp *handle = new_handle(context, attr->xrcd, &opened_kind, qp_context);

	if (!handle)
		return NULL;
	return object_finish_create(&handle->object, open_qp_for_handle(handle, attr->qp_num),
	                            &handle->ibv);
}

bool xrc_qp_has_other_handles(const struct sn_qp *handle)
{
	if (!handle->shared)
		return false;

	struct receive_qp *qp = receive_qp_of(handle->shared);
	bool has_others = false;

	pthread_mutex_lock(&qp->domain->lock);
	list_for_each(node, &qp->handles) {
		const struct sn_qp *other = container_of(node, struct sn_qp, handle_link);

		has_others |= other != handle && !other->object.is_destroyed_by_child;
	}
	pthread_mutex_unlock(&qp->domain->lock);
	return has_others;
}
