/*
 * Event channels: real descriptors, which work blocking, non-blocking and in epoll.
 *
 * Events wait in the channel's list. The descriptor's queue holds one token for each, and a reader
 * takes a token and then the oldest event.
 *
 * `generation` goes up in a forked child, so an object with another generation is the parent's.
 */
#include <stdlib.h>
#include <unistd.h>

#include "diag/misuse.h"
#include "rdmacm/event.h"
#include "runtime/rules.h"
#include "verbs/entry.h"
#include "verbs/event_text.h"

enum {
	LATE_READ_DELAY_S = 1
};

static struct rcm_channel *channel_of(struct rdma_event_channel *rdma)
{
	return container_of(rdma, struct rcm_channel, rdma);
}

/* A channel's memory is never freed, only reused, so it is always safe to read `is_destroyed`. */
static void mark_destroyed(struct rcm_channel *channel)
{
	channel->rdma.fd = -1;
	channel->is_destroyed = true;
	list_append(&rcm.destroyed_channels, &channel->among_destroyed);
}

static struct rcm_channel *allocate(void)
{
	struct rcm_channel *channel = list_is_empty(&rcm.destroyed_channels)
	                                      ? malloc(sizeof(*channel))
	                                      : container_of(list_pop(&rcm.destroyed_channels),
	                                                     struct rcm_channel, among_destroyed);

	if (channel) {
		*channel =
			(struct rcm_channel){ .generation = rcm.generation, .creator = getpid() };
		list_init(&channel->among_destroyed);
	}
	return channel;
}

static void destroy_later(void *channel)
{
	rdma_destroy_event_channel(channel);
}

static int create(struct rcm_channel **created)
{
	int error = rcm_start_thread();
	struct rcm_channel *channel = error ? NULL : allocate();

	/* librdmacm lists the devices at its first call, and rdma_free_devices() mimics that. */
	rcm.librdmacm_would_know_devices = true;
	if (!channel)
		return error ? error : ENOMEM;
	error = event_queue_init(&channel->queue);
	if (error) {
		mark_destroyed(channel);
		return error;
	}
	channel->rdma.fd = channel->queue.fd;
	event_queue_show_in_stats(&channel->queue, WAIT_FOR_CM_EVENT, "rdma_get_cm_event");
	channel->references = 1;
	event_counter_init(&channel->tokens, NULL, 0);
	list_init(&channel->events);
	list_init(&channel->ids);
	rcm.channel_count++;
	*created = channel;
	return 0;
}

static void drop_reference(struct rcm_channel *channel)
{
	if (--channel->references)
		return;
	event_queue_destroy(&channel->queue);
	mark_destroyed(channel);
}

/*
 * With no channel left, rcm_devices_update() closes each connection manager once it has no
 * disconnect to finish.
 */
static void destroy_channel(struct rcm_channel *channel)
{
	drop_reference(channel);
	if (--rcm.channel_count)
		return;
	ports_close(&rcm.ports);
	rcm_devices_update();
}

void rcm_channel_move(struct rcm_id *id, struct rcm_channel *channel)
{
	struct rcm_channel *old_private_channel = id->is_synchronous ? id->channel : NULL;

	if (id->channel)
		rcm_unqueue_events(id);
	list_remove(&id->in_channel);
	id->channel = channel;
	id->is_synchronous = false;
	if (channel) {
		id->rdma.channel = &channel->rdma;
		list_append(&channel->ids, &id->in_channel);
		rcm_queue_due_events(id);
	}
	if (old_private_channel)
		destroy_channel(old_private_channel);
}

static int report_destroyed(const char *verb)
{
	misuse_warn(MISUSE_DESTROYED_CHANNEL,
	            "%s was given an event channel that has been destroyed; rdma-core reads the "
	            "freed channel here",
	            verb);
	return EBADF;
}

int rcm_refuse_if_destroyed(struct rdma_event_channel *rdma, const char *verb)
{
	return rdma && channel_of(rdma)->is_destroyed ? report_destroyed(verb) : 0;
}

int rcm_refuse_if_inherited(unsigned generation, const struct rcm_channel *channel)
{
	/* A forked child first learns whether it takes over from its parent; see os/handover.h. */
	handover_wait_if_pending(HANDOVER_WAIT_LONG);
	if (generation != rcm.generation)
		return REFUSAL(EACCES,
		               "the event channel is from before a fork, and is the parent's");
	/* A child that has taken over the devices has its parent's generation, but another pid. */
	if (channel && channel->creator != getpid())
		return REFUSAL(EACCES, "the event channel is from before a fork, and as on Linux "
		                       "only the process that created it may use it");
	return 0;
}

int rcm_id_use_channel(struct rcm_id *id, struct rdma_event_channel *rdma)
{
	struct rcm_channel *channel = rdma ? channel_of(rdma) : NULL;
	int error = rdma ? 0 : create(&channel);

	if (!error)
		error = rcm_refuse_if_inherited(channel->generation, channel);
	if (error)
		return error;
	if (channel != id->channel) {
		rcm_channel_move(id, channel);
		id->is_synchronous = !rdma;
	}
	return 0;
}

EXPORT struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct rcm_channel *channel;

	if (verb_precheck_no_context(VERB_RDMA_CREATE_EVENT_CHANNEL, NULL))
		return NULL;
	rcm_lock();
	if (rcm_unlock_and_set_errno(create(&channel)))
		return NULL;
	object_counts_add(&channel->counted, OBJECT_CM_CHANNEL);
	return &channel->rdma;
}

/* Ids that are still on the channel disconnect and release their ports, as on Linux. */
EXPORT void rdma_destroy_event_channel(struct rdma_event_channel *rdma)
{
	misuse_crash_if_null(rdma, __func__);

	struct rcm_channel *channel = channel_of(rdma);

	if (rcm_is_inherited(channel->generation))
		return;
	if (channel->is_destroyed)
		misuse_crash("rdma_destroy_event_channel was called twice on one channel");
	object_counts_remove(&channel->counted);
	/* The interrupted post or poll holds locks, so destroy the channel when that returns. */
	if (in_signal_handler_over_data_path()) {
		(void)defer_call(destroy_later, rdma);
		return;
	}
	rcm_lock();
	while (!list_is_empty(&channel->ids)) {
		struct rcm_id *id = container_of(channel->ids.next, struct rcm_id, in_channel);

		id->has_lost_channel = true;
		rcm_id_close(id);
	}
	channel->is_destroyed = true;
	destroy_channel(channel);
	rcm_unlock();
}

/*
 * Puts the new cm_id of a connect request on the listener's channel, or on a private one if the
 * listener is synchronous. Returns 0 or an errno.
 */
static int assign_channel(struct rcm_id *id, const struct rcm_id *listener)
{
	id->rdma.context = listener->rdma.context;
	return rcm_id_use_channel(id, listener->is_synchronous ? NULL : listener->rdma.channel);
}

/* Leaves `*taken` as it is if the program is not to see the event. */
static int take_oldest(struct rcm_channel *channel, struct rdma_cm_event **taken)
{
	struct rcm_event *event = container_of(channel->events.next, struct rcm_event, in_channel);
	struct rcm_id *id = id_of(event->rdma.id);
	int error = event->rdma.listen_id ? assign_channel(id, event->owner) : 0;

	if (error) {
		/* Put the token back, since the event stays queued. */
		event_queue_raise(&channel->queue, &channel->tokens);
		return error;
	}
	list_remove(&event->in_channel);
	list_remove(&event->in_owner_list);
	event->owner->unread_requests -= event->rdma.listen_id != NULL;
	/* librdmacm drops some events as it reads them. */
	if (rcm_id_ignores_event(id, &event->rdma)) {
		free(event);
		return 0;
	}
	event->owner->acknowledgements.missing++;
	rcm_on_event_read(id, &event->rdma, event->is_rep);
	*taken = &event->rdma;
	return 0;
}

static void on_cancel(void *channel)
{
	rcm_lock();
	drop_reference(channel);
	rcm_unlock();
}

/* Needs rcm.lock, and releases it while it waits. */
static int await_token(struct rcm_channel *channel)
{
	volatile int error;
	void *source;
	int type;

	rcm_unlock();
	pthread_cleanup_push(on_cancel, channel);
	error = event_queue_get(&channel->queue, &source, &type);
	pthread_cleanup_pop(0);
	rcm_lock();
	return error;
}

/*
 * A program may destroy a channel at exit while a thread still loops reading it. On Linux, teardown
 * is slow enough for that thread to be asleep in the kernel by then; here it may call again too
 * late. The delay lets such a program exit before the call fails.
 *
 * The misuse is reported before the delay with --check, and otherwise after it.
 */
static int refuse_late_read(void)
{
	bool is_checked = check_option_is_on();

	if (is_checked)
		report_destroyed("rdma_get_cm_event");
	sleep(LATE_READ_DELAY_S);
	return is_checked ? EBADF : report_destroyed("rdma_get_cm_event");
}

static int get_event(struct rcm_channel *channel, struct rdma_cm_event **event)
{
	struct rdma_cm_event *taken = NULL;
	int error = 0;

	rcm_lock();
	if (channel->is_destroyed) {
		rcm_unlock();
		return refuse_late_read();
	}
	channel->references++;
	while (!error && !taken) {
		error = await_token(channel);
		/* The token's event may have been withdrawn. */
		if (!error && !list_is_empty(&channel->events))
			error = take_oldest(channel, &taken);
	}
	drop_reference(channel);
	rcm_unlock();
	if (error)
		return error;
	note_cm_event_read((int)taken->event);
	if (taken->listen_id)
		object_counts_add(&id_of(taken->id)->counted, OBJECT_CM_ID);
	*event = taken;
	return 0;
}

EXPORT int rdma_get_cm_event(struct rdma_event_channel *rdma, struct rdma_cm_event **event)
{
	if (!event)
		return rcm_set_errno(EINVAL);
	misuse_crash_if_null(rdma, __func__);
	if (rcm_set_errno(rcm_refuse_if_inherited(channel_of(rdma)->generation, channel_of(rdma))))
		return -1;

	int error = verb_precheck_no_context(VERB_RDMA_GET_CM_EVENT, NULL);

	return rcm_set_errno(error ? error : get_event(channel_of(rdma), event));
}

void rcm_ack_last_event(struct rcm_id *id)
{
	struct rdma_cm_event *event = id->rdma.event;

	id->rdma.event = NULL;
	if (event)
		rdma_ack_cm_event(event);
}

int rcm_await_event(struct rcm_id *id)
{
	rcm_ack_last_event(id);
	return get_event(channel_of(id->rdma.channel), &id->rdma.event);
}
