/* Creating completion channels, and reading and acknowledging their events. */
#include "verbs/channel.h"

#include <fcntl.h>
#include <stdlib.h>

#include "diag/misuse.h"
#include "diag/timeline.h"
#include "os/fork.h"
#include "verbs/busy.h"
#include "verbs/entry.h"

enum {
	SPIN_NS = 40000,
	MAX_SPIN_BACKOFF = 256,
};

int channel_add_cq_users(struct ibv_comp_channel *channel, int change)
{
	pthread_mutex_lock(&channel_queue(channel)->lock);

	int count = channel->refcnt += change;

	pthread_mutex_unlock(&channel_queue(channel)->lock);
	return count;
}

static int count_cq_users(struct ibv_comp_channel *channel)
{
	return channel_add_cq_users(channel, 0);
}

EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	if (replace_inherited_context(&context) || verb_precheck(context, VERB_CREATE_COMP_CHANNEL))
		return NULL;
	if (context_of(context)->device->failed)
		return null_with_errno(EIO);

	struct sn_channel *channel = calloc(1, sizeof(*channel));
	int error = channel ? event_queue_init(&channel->queue) : ENOMEM;

	if (error) {
		free(channel);
		return null_with_errno(error);
	}
	channel->ibv = (struct ibv_comp_channel){ .context = context, .fd = channel->queue.fd };
	channel->generation = fork_generation();
	channel->device = spec_of(context);
	event_queue_show_in_stats(&channel->queue, WAIT_FOR_COMPLETION, "ibv_get_cq_event");
	object_counts_add(&channel->counted, OBJECT_CHANNEL);
	return &channel->ibv;
}

static void destroy_later(void *channel)
{
	(void)ibv_destroy_comp_channel(channel);
}

EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *ibv)
{
	misuse_crash_if_null(ibv, __func__);

	struct sn_channel *channel = container_of(ibv, struct sn_channel, ibv);

	/*
	 * A forked child leaves its parent's channel alone, unless the parent exits and the child
	 * takes over its devices (see os/handover.h).
	 */
	handover_wait_if_pending(HANDOVER_WAIT_BRIEFLY);
	if (channel->generation != fork_generation())
		return 0;
	/* The interrupted post or poll holds locks, so destroy the channel when that returns. */
	if (in_signal_handler_over_data_path()) {
		object_counts_remove(&channel->counted);
		return set_errno(defer_call(destroy_later, ibv));
	}

	int error = verb_precheck_no_context(VERB_DESTROY_COMP_CHANNEL, channel->device);

	if (error) {
		object_counts_exempt_from_leaks(&channel->counted);
		return error;
	}
	if (count_cq_users(ibv) > 0) {
		explain_busy(context_of(ibv->context), &channel->counted, ibv);
		return set_errno(EBUSY);
	}
	object_counts_remove(&channel->counted);
	event_queue_destroy(&channel->queue);
	free(channel);
	return 0;
}

/*
 * Polls briefly before sleeping. A sleep costs two wake-ups, the progress thread's and then this
 * thread's, and the completion often arrives in less time than that.
 */
static void spin_for_event(struct sn_channel *channel, struct drv_device *device)
{
	struct event_queue *queue = &channel->queue;

	if (event_queue_has_any(queue) || !backoff_should_try(&channel->spinning))
		return;

	uint64_t end_ns = fcntl(queue->fd, F_GETFL) & O_NONBLOCK ? 0 : clock_now_ns() + SPIN_NS;

	while (!event_queue_has_any(queue) && clock_now_ns() < end_ns)
		drv_progress(device, channel->engines, HW_BEFORE_SLEEP);
	backoff_note_outcome(&channel->spinning, event_queue_has_any(queue), MAX_SPIN_BACKOFF);
}

EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct sn_context *context = context_of(channel->context);
	void *source;
	int type;

	if (set_errno(refuse_if_inherited(context)) ||
	    set_errno(apply_verb_faults(context->device, VERB_GET_CQ_EVENT, NULL)))
		return -1;
	/*
	 * If the program has polled since it armed the CQ, peers have stopped waking this process.
	 * HW_BEFORE_SLEEP makes them start again.
	 */
	defer_signal_calls_begin();
	drv_progress(context->device, container_of(channel, struct sn_channel, ibv)->engines,
	             HW_BEFORE_SLEEP);
	spin_for_event(container_of(channel, struct sn_channel, ibv), context->device);
	defer_signal_calls_end(0);
	/* Under --strict a dead device makes this call fail with EIO, instead of blocking. */
	if (context->device->strict && context->device->failed)
		event_queue_hang_up(channel_queue(channel));
	if (set_errno(event_queue_get(channel_queue(channel), &source, &type)))
		return -1;
	*cq = &((struct sn_cq *)source)->ibv;
	*cq_context = (*cq)->cq_context;
	TIMELINE_NOTE(.type = STEP_CQ_EVENT_READ, .object = STEP_OF_CQ,
	              .number = cq_of(*cq)->drv.id);
	return 0;
}

EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count)
{
	if (!context_is_inherited(context_of(cq->context)))
		event_queue_acknowledge(acknowledgement_queue(cq), &cq_of(cq)->completions, count);
}
