/* Completion queues. */
#include "verbs/channel.h"
#include "verbs/entry.h"
#include "verbs/operations.h"
#include "wiring/account.h"

static void on_completion(struct drv_cq *drv)
{
	struct shadow_cq *cq = container_of(drv, struct shadow_cq, drv);

	event_queue_raise(channel_queue(cq->ibv.channel), &cq->completions);
}

static void on_event(struct drv_cq *drv, enum ibv_event_type event)
{
	struct shadow_cq *cq = container_of(drv, struct shadow_cq, drv);

	if (event != IBV_EVENT_DEVICE_FATAL)
		object_raise(&cq->object, event, (struct fault_site){ 0 }, drv->id);
	else if (cq->ibv.channel)
		event_queue_hang_up(channel_queue(cq->ibv.channel));
}

/* A CQ works without one, but a program that is stuck on it goes unexplained. */
static void open_ledger(struct shadow_cq *cq)
{
	struct account_entry *entry = account_take(spec_of(cq->ibv.context), 0);

	if (!entry)
		return;
	entry->cq.channel_fd = cq->ibv.channel ? cq->ibv.channel->fd : -1;
	entry->use = ENTRY_CQ;
	cq->drv.ledger = &entry->cq;
}

static void close_ledger(struct drv_cq *cq)
{
	if (cq->ledger)
		account_give_back(container_of(cq->ledger, struct account_entry, cq));
}

static int destroy_cq(void *object)
{
	struct shadow_cq *cq = object;
	struct ibv_comp_channel *channel = cq->ibv.channel;
	int error = drv_cq_destroy(&cq->drv);

	if (error)
		return error;
	close_ledger(&cq->drv);
	if (!channel)
		return 0;
	event_queue_discard(channel_queue(channel), &cq->completions);
	if (!cq->object.context->closing)
		event_queue_await_acknowledgements(channel_queue(channel), &cq->completions,
		                                   "ibv_destroy_cq");
	channel_count_cqs(channel, -1);
	return 0;
}

static const int cq_events[] = { IBV_EVENT_CQ_ERR };

static const struct object_kind cq_kind = {
	.create_verb = VERB_CREATE_CQ,
	.destroy_verb = VERB_DESTROY_CQ,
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
	open_ledger(cq);

	int error = drv_cq_create(context_of(context)->device, &cq->drv, (uint32_t)cqe);

	if (error)
		close_ledger(&cq->drv);
	cq->ibv.handle = cq->drv.id;
	cq->ibv.cqe = (int)cq->drv.capacity;
	if (!error && channel)
		channel_count_cqs(channel, 1);
	return object_created(&cq->object, error, &cq->ibv);
}

EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
	return object_destroy(&cq_of(cq)->object);
}

int verbs_poll_cq(struct ibv_cq *cq, int budget, struct ibv_wc *wcs)
{
	struct drv_cq *drv = &cq_of(cq)->drv;
	int error = enter_data_path(drv->device, VERB_POLL_CQ, NULL);

	return error ? -status_of(error) : drv_cq_poll(drv, budget, wcs);
}

int verbs_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	int error = enter_data_path(cq_of(cq)->drv.device, VERB_REQ_NOTIFY_CQ, NULL);

	if (!error)
		drv_cq_arm(&cq_of(cq)->drv, solicited_only);
	return status_of(error);
}
