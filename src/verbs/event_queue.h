/*
 * Events on their way to the program, behind a descriptor that is readable while there are any.
 * Raising one allocates nothing: each source has a counter for each kind of event that it has.
 */
#pragma once

#include <pthread.h>

#include "util/clock.h"
#include "util/list.h"
#include "wiring/account.h"

/* How long a destroy waits for acknowledgements before it says so. */
#define ACKNOWLEDGEMENT_PATIENCE_NS (2 * NS_PER_S)

/* The queue's lock guards it. */
struct event_counter {
	struct list link; /* on the queue while any are unread */
	unsigned unread;
	unsigned unacknowledged;
	void *source;
	int type;
};

struct event_queue {
	int fd;               /* an eventfd; the program may make it non-blocking */
	pthread_mutex_t lock; /* guards the rest; innermost */
	pthread_cond_t acknowledged;
	struct list counters;
	uint64_t written;   /* to the descriptor, less what readers have told us that they read */
	bool hung_up;       /* it stays readable, and a read with no event fails with EIO */
	unsigned readers;   /* threads in read() */
	atomic_uint unread; /* may be read without the lock */
	enum wait_kind kind;
	const char *verb;            /* that reads it */
	struct account_entry *entry; /* taken on first use */
};

/* These two return 0 or an errno. */
int event_queue_init(struct event_queue *queue);
/* Blocks if the descriptor does, and is then a cancellation point. */
int event_queue_get(struct event_queue *queue, void **source, int *type);

static inline bool event_queue_has_any(const struct event_queue *queue)
{
	return queue->unread > 0;
}

/* From now on the account shows who waits on it, and what waits in it. */
void event_queue_name(struct event_queue *queue, enum wait_kind kind, const char *verb);

void event_queue_destroy(struct event_queue *queue);

void event_queue_hang_up(struct event_queue *queue);

void event_counter_init(struct event_counter *counter, void *source, int type);
void event_queue_raise(struct event_queue *queue, struct event_counter *counter);
void event_queue_acknowledge(struct event_queue *queue, struct event_counter *counter,
                             unsigned count);

/* Takes back one unread event, if there is any. */
void event_queue_retract(struct event_queue *queue, struct event_counter *counter);

/* Drops the unread events of a source that raises no more. */
void event_queue_discard(struct event_queue *queue, struct event_counter *counter);

/* Waits until those that were read are acknowledged. If that takes long, says that `verb` waits. */
void event_queue_await_acknowledgements(struct event_queue *queue, struct event_counter *counter,
                                        const char *verb);
void log_unacknowledged(const char *verb, unsigned count);

/* Shows in the account that this thread waits in `verb`. Give the entry back afterwards. */
struct account_entry *note_unacknowledged(const char *verb, unsigned count);
