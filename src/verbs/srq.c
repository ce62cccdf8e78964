/* Shared receive queues. */
#include "verbs/objects.h"
#include "verbs/operations.h"

static void on_event(struct drv_srq *drv, enum ibv_event_type event)
{
	object_raise(&container_of(drv, struct shadow_srq, drv)->object, event);
}

static int destroy_srq(void *srq)
{
	return drv_srq_destroy(&((struct shadow_srq *)srq)->drv);
}

static const int srq_events[] = { IBV_EVENT_SRQ_LIMIT_REACHED };

static const struct object_kind srq_kind = {
	.destroy_verb = "ibv_destroy_srq",
	.size = sizeof(struct shadow_srq),
	.destroy = destroy_srq,
	.event_types = srq_events,
	.event_count = ARRAY_SIZE(srq_events),
};

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct shadow_srq *srq = object_new(pd->context, &srq_kind);

	if (!srq)
		return NULL;
	srq->drv.on_event = on_event;

	int error = drv_srq_create(&pd_of(pd)->drv, &srq->drv, &init->attr);

	srq->ibv = (struct ibv_srq){
		.context = pd->context,
		.srq_context = init->srq_context,
		.pd = pd,
		.handle = srq->drv.id,
	};
	return object_created(&srq->object, error, &srq->ibv);
}

EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	return object_destroy(&srq_of(srq)->object);
}

EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	if (context_of(srq->context)->inherited)
		return status_of(EIO);
	if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
		return status_of(EINVAL);
	if (mask & IBV_SRQ_MAX_WR)
		return status_of(EOPNOTSUPP);
	return mask ? status_of(drv_srq_arm(&srq_of(srq)->drv, attr->srq_limit)) : 0;
}

EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	return status_of(
		context_of(srq->context)->inherited ? EIO : drv_srq_query(&srq_of(srq)->drv, attr));
}

int verbs_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return status_of(drv_srq_post(&srq_of(srq)->drv, wr, bad_wr));
}
