/* Events, and the channels that carry them. Functions need rcm.lock unless they say otherwise. */
#pragma once

#include "rdmacm/id.h"
#include "verbs/event_queue.h"

/* Event types that are newer than our headers. */
enum {
	RCM_EVENT_ADDRINFO_RESOLVED = 16,
	RCM_EVENT_ADDRINFO_ERROR,
	RCM_EVENT_USER,
	RCM_EVENT_INTERNAL,
};

struct rcm_event {
	struct rdma_cm_event rdma;
	struct rcm_id *owner; /* waits for its acknowledgement: for a request, the listener */
	struct acknowledgements
		*join_acknowledgements; /* for a join: leaving waits for the ack too */
	unsigned generation;
	struct list in_owner_list;
	struct list in_channel;
	uint64_t due_ns;
	bool is_rep; /* reading it starts the QP */
	uint8_t private_data[CM_MAX_PRIVATE_DATA];
};

struct rcm_channel {
	struct rdma_event_channel rdma;
	unsigned generation;
	pid_t creator;
	unsigned references; /* the program's, and one for each thread that waits */
	struct counted_object counted;
	struct event_queue queue;
	struct event_counter tokens; /* one for each event that no reader has claimed */
	struct list events;
	struct list ids;
	atomic_bool is_destroyed;
	struct list among_destroyed;
};

static inline bool rcm_event_is_join_result(const struct rdma_cm_event *event)
{
	return event->event == RDMA_CM_EVENT_MULTICAST_JOIN ||
	       event->event == RDMA_CM_EVENT_MULTICAST_ERROR;
}

/* event.c. Out of memory, it logs a message and returns NULL. */
struct rcm_event *rcm_event_new(struct rcm_id *id, int number, int status);
/* Queues the event, unless a fault rule drops or delays it. Does nothing for NULL. */
void rcm_event_raise(struct rcm_event *event);

static inline void rcm_raise(struct rcm_id *id, int type, int status)
{
	rcm_event_raise(rcm_event_new(id, type, status));
}

/* Moves the id's held events that are due into its channel, if it has one. */
void rcm_queue_due_events(struct rcm_id *id);
/* Does that for every id with delayed events. Returns the time at which the next is due. */
uint64_t rcm_queue_delayed_events(uint64_t now_ns);
/* Moves the id's unread events out of the channel, and back among its held events. */
void rcm_unqueue_events(struct rcm_id *id);
void rcm_discard_events(struct rcm_id *id);
/* Releases the lock while it waits. Logs a message naming `verb` if the wait is long. */
void rcm_await_acknowledgements(struct acknowledgements *pending, const char *verb);

/* channel.c. Without the lock. Reports a channel that was destroyed, and returns EBADF for it. */
int rcm_refuse_if_destroyed(struct rdma_event_channel *channel, const char *verb);
/* With NULL, the id becomes synchronous. Returns 0 or an errno. */
int rcm_id_use_channel(struct rcm_id *id, struct rdma_event_channel *channel);
/* Moves the id and its unread events. A synchronous id's private channel is destroyed. */
void rcm_channel_move(struct rcm_id *id, struct rcm_channel *channel);

/*
 * Call these without the lock. A synchronous id keeps its last event in rdma.event. The first waits
 * for the next event, and returns 0 or an errno; the second acknowledges the last.
 */
int rcm_await_event(struct rcm_id *id);
void rcm_ack_last_event(struct rcm_id *id);

/* Returns 0, or EACCES for an object from before a fork. `channel` may be NULL. */
int rcm_refuse_if_inherited(unsigned generation, const struct rcm_channel *channel);
