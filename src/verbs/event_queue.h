/*
 * An ordered queue of events for the program, with a descriptor that is readable while the queue is
 * not empty. Each source of events has a counter for each of its event types, so raising an event
 * cannot fail for lack of memory.
 */
#pragma once

#include <pthread.h>

#include "diag/stats.h"
#include "util/clock.h"
#include "util/list.h"

/* How long a destroy waits for acknowledgements before it logs a message. */
#define ACKNOWLEDGEMENT_TIMEOUT_NS (2 * NS_PER_S)

/* Unread events of one counter that are next to each other in the queue. */
struct event_run {
	struct list in_queue;
	struct list in_counter;
	struct event_counter *counter;
	unsigned length;
};

/* The queue's lock guards it. */
struct event_counter {
	struct list runs;         /* oldest first */
	struct event_run own_run; /* in use if it has a length; further runs are allocated */
	int unacknowledged;       /* negative if the program has acknowledged too many */
	void *source;
	int type;
};

struct event_queue {
	int fd;               /* the program may set O_NONBLOCK or O_ASYNC on it */
	pthread_mutex_t lock; /* guards the rest; innermost */
	pthread_cond_t acknowledged;
	struct list runs;   /* oldest first */
	unsigned tokens;    /* bytes sent to the descriptor, less those that we know were read */
	bool hung_up;       /* it stays readable, and a read with no event fails with EIO */
	unsigned readers;   /* threads in read() */
	atomic_uint unread; /* may be read without the lock */
	enum wait_kind kind;
	const char *verb;          /* the verb that reads the queue */
	struct stats_entry *entry; /* allocated on first use */
};

/* These two return 0 or an errno. */
int event_queue_init(struct event_queue *queue);
/* Blocks if the descriptor does, and is then a cancellation point. */
int event_queue_get(struct event_queue *queue, void **source, int *type);

static inline bool event_queue_has_any(const struct event_queue *queue)
{
	return queue->unread > 0;
}

/* Makes the stats file show which thread waits on the queue, and how many events are unread. */
void event_queue_show_in_stats(struct event_queue *queue, enum wait_kind kind, const char *verb);

void event_queue_destroy(struct event_queue *queue);

void event_queue_hang_up(struct event_queue *queue);

void event_counter_init(struct event_counter *counter, void *source, int type);
void event_queue_raise(struct event_queue *queue, struct event_counter *counter);
void event_queue_acknowledge(struct event_queue *queue, struct event_counter *counter,
                             unsigned count);

/* Removes the counter's newest unread event, if it has one. */
void event_queue_retract(struct event_queue *queue, struct event_counter *counter);

/* Drops the unread events of a source that raises no more. */
void event_queue_discard(struct event_queue *queue, struct event_counter *counter);

/*
 * Waits until the counter's events that were read are acknowledged, and logs a message naming
 * `verb` if that takes long. After too many acknowledgements it never returns, as in libibverbs.
 */
void event_queue_await_acknowledgements(struct event_queue *queue, struct event_counter *counter,
                                        const char *verb);
void log_unacknowledged(const char *verb, unsigned count);

/* Records in the stats file that this thread waits in `verb`. Undo it with stats_entry_free(). */
struct stats_entry *show_ack_wait_in_stats(const char *verb, unsigned count);
