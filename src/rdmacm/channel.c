/* Event channels: real descriptors, which work blocking, non-blocking and in epoll. */
#include <stdlib.h>
#include <unistd.h>

#include "rdmacm/event.h"
#include "verbs/entry.h"
#include "verbs/news.h"

static struct rcm_channel *channel_of(struct rdma_event_channel *rdma)
{
	return container_of(rdma, struct rcm_channel, rdma);
}

static int create(struct rcm_channel **created)
{
	struct rcm_channel *channel = calloc(1, sizeof(*channel));
	int error = channel ? rcm_start_thread() : ENOMEM;

	if (!error)
		error = event_queue_init(&channel->queue);
	if (error) {
		free(channel);
		return error;
	}
	channel->rdma.fd = channel->queue.fd;
	event_queue_name(&channel->queue, WAIT_FOR_CM_EVENT, "rdma_get_cm_event");
	channel->generation = rcm.generation;
	channel->references = 1;
	event_counter_init(&channel->tokens, NULL, 0);
	list_init(&channel->events);
	list_init(&channel->ids);
	rcm.channels++;
	*created = channel;
	return 0;
}

static void put(struct rcm_channel *channel)
{
	if (--channel->references)
		return;
	event_queue_destroy(&channel->queue);
	free(rcm.last_channel);
	rcm.last_channel = channel;
}

/* After the last one, the managers close, which drains what the device has not sent. */
static void end(struct rcm_channel *channel)
{
	put(channel);
	if (--rcm.channels)
		return;
	ports_close(&rcm.ports);
	rcm_devices_keep_up();
}

void rcm_channel_move(struct rcm_id *id, struct rcm_channel *channel)
{
	struct rcm_channel *own = id->is_synchronous ? id->channel : NULL;

	if (id->channel)
		rcm_hold_events(id);
	list_remove(&id->in_channel);
	id->channel = channel;
	id->is_synchronous = false;
	if (channel) {
		id->rdma.channel = &channel->rdma;
		list_append(&channel->ids, &id->in_channel);
		rcm_release_events(id);
	}
	if (own)
		end(own);
}

int rcm_id_use_channel(struct rcm_id *id, struct rdma_event_channel *rdma)
{
	struct rcm_channel *channel = rdma ? channel_of(rdma) : NULL;
	int error = rdma ? 0 : create(&channel);

	if (error || channel->generation != rcm.generation)
		return error ? error : EIO;
	if (channel != id->channel) {
		rcm_channel_move(id, channel);
		id->is_synchronous = !rdma;
	}
	return 0;
}

EXPORT struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct rcm_channel *channel;

	if (enter_without_context(VERB_RDMA_CREATE_EVENT_CHANNEL, NULL))
		return NULL;
	rcm_lock();
	if (rcm_leave(create(&channel)))
		return NULL;
	census_add(&channel->census, OBJECT_CM_CHANNEL);
	return &channel->rdma;
}

/* As when the kernel's descriptor closes, ids that are still on it disconnect and free their ports.
 */
EXPORT void rdma_destroy_event_channel(struct rdma_event_channel *rdma)
{
	struct rcm_channel *channel = channel_of(rdma);

	if (channel->generation != rcm.generation)
		return;
	census_remove(&channel->census);
	rcm_lock();
	while (!list_is_empty(&channel->ids))
		rcm_id_close(container_of(channel->ids.next, struct rcm_id, in_channel));
	channel->destroyer = pthread_self();
	end(channel);
	rcm_unlock();
}

/* A request's id joins its listener's channel, or gets one of its own. Returns 0 or an errno. */
static int claim(struct rcm_id *id, const struct rcm_id *listener)
{
	id->rdma.context = listener->rdma.context;
	return rcm_id_use_channel(id, listener->is_synchronous ? NULL : listener->rdma.channel);
}

static int take_oldest(struct rcm_channel *channel, struct rdma_cm_event **taken)
{
	struct rcm_event *event = container_of(channel->events.next, struct rcm_event, in_channel);
	struct rcm_id *id = id_of(event->rdma.id);
	int error = event->rdma.listen_id ? claim(id, event->owner) : 0;

	if (error) {
		event_queue_raise(&channel->queue, &channel->tokens);
		return error;
	}
	list_remove(&event->in_channel);
	list_remove(&event->of_owner);
	event->owner->unacknowledged++;
	rcm_on_event_read(id, &event->rdma, event->is_reply);
	*taken = &event->rdma;
	return 0;
}

static void on_cancel(void *channel)
{
	rcm_lock();
	put(channel);
	rcm_unlock();
}

/* Called with the lock held, which it lets go of meanwhile. */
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
 * Programs such as rping destroy a channel while another thread loops on it, and count on that
 * thread being asleep by then. One that is a moment late sleeps as if it had been in time.
 */
static int come_too_late(const struct rcm_channel *channel)
{
	bool is_another_thread = !pthread_equal(channel->destroyer, pthread_self());

	rcm_unlock();
	if (!is_another_thread)
		return EBADF;
	for (;;)
		pause();
}

static int get_event(struct rcm_channel *channel, struct rdma_cm_event **event)
{
	int error;

	rcm_lock();
	if (!channel->references)
		return come_too_late(channel);
	channel->references++;
	/* The token's event may have been withdrawn. */
	do
		error = await_token(channel);
	while (!error && list_is_empty(&channel->events));
	if (!error)
		error = take_oldest(channel, event);
	put(channel);
	rcm_unlock();
	if (!error)
		note_cm_event_read((int)(*event)->event);
	if (!error && (*event)->listen_id)
		census_add(&id_of((*event)->id)->census, OBJECT_CM_ID);
	return error;
}

EXPORT int rdma_get_cm_event(struct rdma_event_channel *rdma, struct rdma_cm_event **event)
{
	if (!rdma || !event)
		return result_of(EINVAL);
	if (channel_of(rdma)->generation != rcm.generation)
		return result_of(EIO);

	int error = enter_without_context(VERB_RDMA_GET_CM_EVENT, NULL);

	return result_of(error ? error : get_event(channel_of(rdma), event));
}

void rcm_forget_last_event(struct rcm_id *id)
{
	struct rdma_cm_event *event = id->rdma.event;

	id->rdma.event = NULL;
	if (event)
		rdma_ack_cm_event(event);
}

int rcm_await_event(struct rcm_id *id)
{
	rcm_forget_last_event(id);
	return get_event(channel_of(id->rdma.channel), &id->rdma.event);
}
