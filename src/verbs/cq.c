/* Completion queues. */
#include "diag/misuse.h"
#include "diag/stats.h"
#include "diag/timeline.h"
#include "runtime/process.h"
#include "verbs/adapter.h"
#include "verbs/channel.h"
#include "verbs/entry.h"
#include "verbs/operations.h"

static void on_completion(struct drv_cq *drv)
{
	struct sn_cq *cq = container_of(drv, struct sn_cq, drv);

	TIMELINE_NOTE(.type = STEP_CQ_EVENT, .object = STEP_OF_CQ, .number = drv->id);
	event_queue_raise(channel_queue(cq->ibv.channel), &cq->completions);
}

static void on_event(struct drv_cq *drv, enum ibv_event_type event)
{
	struct sn_cq *cq = container_of(drv, struct sn_cq, drv);

	/* The context reports a dead device. Here that only makes reads of the channel fail. */
	if (event != IBV_EVENT_DEVICE_FATAL)
		object_raise_event(&cq->object, event, (struct fault_context){ 0 }, drv->id);
	else if (cq->ibv.channel)
		event_queue_hang_up(channel_queue(cq->ibv.channel));
}

/* A CQ works without a stats entry, but then a program that is stuck on it cannot be diagnosed. */
static void open_counters(struct sn_cq *cq)
{
	struct stats_entry *entry = stats_entry_alloc(spec_of(cq->ibv.context), 0);

	if (!entry)
		return;
	entry->cq.channel_fd = cq->ibv.channel ? cq->ibv.channel->fd : -1;
	entry->use = ENTRY_CQ;
	cq->drv.counters = &entry->cq;
}

static void close_counters(struct drv_cq *cq)
{
	if (cq->counters)
		stats_entry_free(container_of(cq->counters, struct stats_entry, cq));
}

static int destroy_cq(void *object)
{
	struct sn_cq *cq = object;
	struct ibv_comp_channel *channel = cq->ibv.channel;
	int error = drv_cq_destroy(&cq->drv);

	if (error)
		return error;
	close_counters(&cq->drv);
	if (channel)
		event_queue_discard(channel_queue(channel), &cq->completions);
	if (!cq->object.context->closing)
		event_queue_await_acknowledgements(acknowledgement_queue(&cq->ibv),
		                                   &cq->completions, "ibv_destroy_cq");
	if (channel)
		channel_add_cq_users(channel, -1);
	return 0;
}

static const int cq_events[] = { IBV_EVENT_CQ_ERR };

static const struct object_kind cq_kind = {
	.create_verb = VERB_CREATE_CQ,
	.destroy_verb = VERB_DESTROY_CQ,
	.size = sizeof(struct sn_cq),
	.destroy = destroy_cq,
	.event_types = cq_events,
	.event_count = ARRAY_SIZE(cq_events),
};

static struct sn_cq *create_cq(struct ibv_context *context, const struct ibv_cq_init_attr_ex *init)
{
	struct ibv_comp_channel *channel = init->channel;
	bool has_pd = init->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD;
	/* Older headers lack `parent_domain`, so read it by its offset. */
	struct ibv_pd *parent_domain = has_pd ? *(struct ibv_pd **)MEMBER_AFTER(init, flags) : NULL;

	explain_set_current_verb("ibv_create_cq");
	if (replace_inherited_context(&context) ||
	    (channel && set_errno(refuse_if_inherited(context_of(channel->context)))))
		return NULL;
	if (init->comp_vector >= (uint32_t)context->num_comp_vectors)
		return null_with_errno(
			REFUSAL(EINVAL, "comp_vector is %d, and must be below num_comp_vectors, %d",
		                (int)init->comp_vector, context->num_comp_vectors));
	if ((channel && channel->context != context) ||
	    (has_pd && (!parent_domain || parent_domain->context != context)))
		return null_with_errno(REFUSAL(
			EINVAL, "its channel and parent domain must be of the same context"));
	if (has_pd && !pd_of(parent_domain)->drv.base)
		return null_with_errno(REFUSAL(EINVAL, "parent_domain is a plain PD"));
	if (adapter_check_limit(spec_of(context), LIMIT_CQE, "cqe", init->cqe))
		return null_with_errno(EINVAL);
	if ((init->wc_flags & CQ_EX_TIME_FIELDS) &&
	    adapter_require(spec_of(context), FEATURE_TIMESTAMPS, "timestamps"))
		return null_with_errno(EOPNOTSUPP);

	struct sn_cq *cq = object_new(context, &cq_kind);

	if (!cq)
		return NULL;
	cq->ibv = (struct ibv_cq){ .context = context,
		                   .channel = channel,
		                   .cq_context = init->cq_context };
	cq->drv.on_completion = channel ? on_completion : NULL;
	cq->drv.on_event = on_event;
	cq->drv.pd = has_pd ? &pd_of(parent_domain)->drv : NULL;
	cq->drv.engine = process_engine_of_thread(context_of(context)->device);
	cq->drv.stamps_time = init->wc_flags & CQ_EX_TIME_FIELDS;
	event_counter_init(&cq->completions, cq, 0);
	open_counters(cq);

	int error = drv_cq_create(context_of(context)->device, &cq->drv, init->cqe);

	if (error)
		close_counters(&cq->drv);
	cq->ibv.handle = cq->drv.id;
	cq->ibv.cqe = (int)cq->drv.capacity;
	if (!error && channel) {
		channel_add_cq_users(channel, 1);
		container_of(channel, struct sn_channel, ibv)->engines |= 1U << cq->drv.engine;
	}
	return object_finish_create(&cq->object, error, &cq->ibv) ? cq : NULL;
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                                    struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq_init_attr_ex init = {
		.cqe = (uint32_t)cqe,
		.cq_context = cq_context,
		.channel = channel,
		.comp_vector = (uint32_t)comp_vector,
	};
	struct sn_cq *cq = create_cq(context, &init);

	return cq ? &cq->ibv : NULL;
}

struct ibv_cq_ex *verbs_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *init)
{
	uint32_t flags = init->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? init->flags : 0;

	if (init->comp_mask & ~(uint32_t)(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD))
		return null_with_errno(EINVAL);
	if ((init->wc_flags & ~(uint64_t)(IBV_WC_STANDARD_FLAGS | CQ_EX_TIME_FIELDS)) ||
	    (flags & ~(uint32_t)IBV_CREATE_CQ_ATTR_SINGLE_THREADED))
		return null_with_errno(EOPNOTSUPP);

	struct sn_cq *cq = create_cq(context, init);

	if (!cq)
		return NULL;
	cq_ex_init(&cq->ex, init->wc_flags, flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
	return &cq->ex;
}

EXPORT int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	int error = verb_precheck_object(&cq_of(cq)->object, VERB_RESIZE_CQ);

	if (!error)
		error = adapter_require(spec_of(cq->context), FEATURE_CQ_RESIZE, "ibv_resize_cq");
	if (!error)
		error = adapter_check_limit(spec_of(cq->context), LIMIT_CQE, "cqe", (uint32_t)cqe);
	if (!error)
		error = drv_cq_resize(&cq_of(cq)->drv, (uint32_t)cqe);
	if (!error)
		cq->cqe = (int)cq_of(cq)->drv.capacity;
	return set_errno(error);
}

EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
	misuse_crash_if_null(cq, __func__);
	return object_destroy(&cq_of(cq)->object);
}

/* explore has every verb pass the rules, so its timeline sees each poll here. */
static NOINLINE int poll_cq_under_rules(struct drv_cq *drv, int budget, struct ibv_wc *wcs)
{
	int error = apply_verb_faults(drv->device, VERB_POLL_CQ, NULL);

	if (error)
		return -set_errno_for("ibv_poll_cq", error);

	int count = DEFERRING_SIGNAL_CALLS(drv_cq_poll(drv, budget, wcs));

	if (count == 0)
		TIMELINE_NOTE(.type = STEP_EMPTY_POLL, .object = STEP_OF_CQ, .number = drv->id);
	return count;
}

static NOINLINE int poll_cq(struct drv_cq *drv, int budget, struct ibv_wc *wcs)
{
	return faults_have_rule_at(drv->device->faults, POINT_VERB)
	               ? poll_cq_under_rules(drv, budget, wcs)
	               : DEFERRING_SIGNAL_CALLS(drv_cq_poll(drv, budget, wcs));
}

int verbs_poll_cq(struct ibv_cq *cq, int budget, struct ibv_wc *wcs)
{
	struct drv_cq *drv = &cq_of(cq)->drv;

	return drv_cq_poll_is_idle(drv) ? 0 : poll_cq(drv, budget, wcs);
}

int verbs_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	int error = apply_verb_faults(cq_of(cq)->drv.device, VERB_REQ_NOTIFY_CQ, NULL);

	if (error)
		return set_errno(error);
	TIMELINE_NOTE(.type = STEP_ARM, .object = STEP_OF_CQ, .number = cq_of(cq)->drv.id,
	              .code = drv_cq_may_have_completions(&cq_of(cq)->drv));
	defer_signal_calls_begin();
	drv_cq_arm(&cq_of(cq)->drv, solicited_only);
	return defer_signal_calls_end(0);
}
