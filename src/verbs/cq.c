/* Completion queues and their channels. */
#include <stdlib.h>
#include <unistd.h>

#include "verbs/objects.h"
#include "verbs/operations.h"

/* Like the kernel's, it may outlive its context. */
struct shadow_channel {
	struct ibv_comp_channel ibv; /* the queue's lock guards `refcnt` */
	struct event_queue queue;
	pid_t owner;
};

static struct event_queue *queue_of(struct ibv_comp_channel *channel)
{
	return &container_of(channel, struct shadow_channel, ibv)->queue;
}

static int count_cqs(struct ibv_comp_channel *channel, int change)
{
	pthread_mutex_lock(&queue_of(channel)->lock);

	int count = channel->refcnt += change;

	pthread_mutex_unlock(&queue_of(channel)->lock);
	return count;
}

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	if (context_of(context)->inherited || context_of(context)->device->failed)
		return fail_with(EIO);

	struct shadow_channel *channel = calloc(1, sizeof(*channel));
	int error = channel ? event_queue_init(&channel->queue) : ENOMEM;

	if (error) {
		free(channel);
		return fail_with(error);
	}
	channel->ibv = (struct ibv_comp_channel){ .context = context, .fd = channel->queue.fd };
	channel->owner = getpid();
	return &channel->ibv;
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *ibv)
{
	struct shadow_channel *channel = container_of(ibv, struct shadow_channel, ibv);

	if (channel->owner != getpid())
		return 0;
	if (count_cqs(ibv, 0))
		return status_of(EBUSY);
	event_queue_destroy(&channel->queue);
	free(channel);
	return 0;
}

static void on_completion(struct drv_cq *drv)
{
	struct shadow_cq *cq = container_of(drv, struct shadow_cq, drv);

	event_queue_raise(queue_of(cq->ibv.channel), &cq->completions);
}

static void on_event(struct drv_cq *drv, enum ibv_event_type event)
{
	object_raise(&container_of(drv, struct shadow_cq, drv)->object, event);
}

static int destroy_cq(void *object)
{
	struct shadow_cq *cq = object;
	struct ibv_comp_channel *channel = cq->ibv.channel;
	int error = drv_cq_destroy(&cq->drv);

	if (error || !channel)
		return error;
	event_queue_discard(queue_of(channel), &cq->completions);
	if (!cq->object.context->closing)
		event_queue_await_acknowledgements(queue_of(channel), &cq->completions,
		                                   "ibv_destroy_cq");
	count_cqs(channel, -1);
	return 0;
}

static const int cq_events[] = { IBV_EVENT_CQ_ERR };

static const struct object_kind cq_kind = {
	.destroy_verb = "ibv_destroy_cq",
	.size = sizeof(struct shadow_cq),
	.destroy = destroy_cq,
	.event_types = cq_events,
	.event_count = ARRAY_SIZE(cq_events),
};

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                                    struct ibv_comp_channel *channel, int comp_vector)
{
	if (comp_vector < 0 || comp_vector >= context->num_comp_vectors ||
	    (channel && channel->context != context))
		return fail_with(EINVAL);

	struct shadow_cq *cq = object_new(context, &cq_kind);

	if (!cq)
		return NULL;
	cq->ibv =
		(struct ibv_cq){ .context = context, .channel = channel, .cq_context = cq_context };
	cq->drv.on_completion = channel ? on_completion : NULL;
	cq->drv.on_event = on_event;
	event_counter_init(&cq->completions, cq, 0);

	int error = drv_cq_create(context_of(context)->device, &cq->drv, (uint32_t)cqe);

	cq->ibv.handle = cq->drv.id;
	cq->ibv.cqe = (int)cq->drv.count;
	if (!error && channel)
		count_cqs(channel, 1);
	return object_created(&cq->object, error, &cq->ibv);
}

EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
	return object_destroy(&cq_of(cq)->object);
}

int verbs_poll_cq(struct ibv_cq *cq, int budget, struct ibv_wc *wcs)
{
	return drv_cq_poll(&cq_of(cq)->drv, budget, wcs);
}

int verbs_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	drv_cq_arm(&cq_of(cq)->drv, solicited_only);
	return 0;
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct shadow_context *context = context_of(channel->context);
	void *source;
	int type;

	/* The program may have polled for a while since it armed. */
	if (!context->inherited)
		drv_progress(context->device, HW_BEFORE_SLEEP);
	if (status_of(context->inherited ? EIO
	                                 : event_queue_get(queue_of(channel), &source, &type)))
		return -1;
	*cq = &((struct shadow_cq *)source)->ibv;
	*cq_context = (*cq)->cq_context;
	return 0;
}

EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
	if (cq->channel && !context_of(cq->context)->inherited)
		event_queue_acknowledge(queue_of(cq->channel), &cq_of(cq)->completions, count);
}
