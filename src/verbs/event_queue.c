#include "verbs/event_queue.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/barrier.h"
#include "util/clock.h"
#include "util/lock.h"
#include "util/log.h"
#include "util/streams.h"
#include "util/thread.h"

int event_queue_init(struct event_queue *queue)
{
	pthread_condattr_t monotonic;

	*queue = (struct event_queue){ .fd = FD_ABOVE_STREAMS(eventfd(0, EFD_CLOEXEC)) };
	if (queue->fd < 0)
		return errno;
	lock_init(&queue->lock);
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&queue->acknowledged, &monotonic);
	list_init(&queue->counters);
	return 0;
}

void event_queue_name(struct event_queue *queue, enum wait_kind kind, const char *verb)
{
	queue->kind = kind;
	queue->verb = verb;
}

/* With the lock held, after a change to `unread` or `readers`. */
static void update_account(struct event_queue *queue, bool begins_wait)
{
	if (unlikely(!queue->entry) && begins_wait && queue->verb)
		queue->entry = account_take_wait(queue->kind, queue->verb, queue->fd);
	if (unlikely(!queue->entry))
		return;

	struct wait_ledger *wait = &queue->entry->wait;

	if (begins_wait)
		store_relaxed(&wait->since_ns, clock_coarse_ns());
	if (!queue->readers || !load_relaxed(&wait->thread))
		store_relaxed(&wait->thread, queue->readers ? thread_id() : 0);
	store_relaxed(&wait->events, queue->unread);
}

void event_queue_destroy(struct event_queue *queue)
{
	int cancel = cancel_disable();

	close(queue->fd);
	cancel_restore(cancel);
	account_give_back(queue->entry);
	pthread_cond_destroy(&queue->acknowledged);
}

void event_counter_init(struct event_counter *counter, void *source, int type)
{
	*counter = (struct event_counter){ .source = source, .type = type };
	list_init(&counter->link);
}

/* Under the lock we make bare system calls, which are not cancellation points. */
static void signal_descriptor(struct event_queue *queue)
{
	uint64_t one = 1;

	if (syscall(SYS_write, queue->fd, &one, sizeof(one)) == sizeof(one))
		queue->written++;
}

/*
 * Makes the descriptor agree with the queue. While a thread is in read() we cannot tell what the
 * descriptor holds, and so cannot read it safely; that thread comes here next.
 */
static void settle(struct event_queue *queue)
{
	uint64_t value;

	update_account(queue, false);
	if (!list_is_empty(&queue->counters) || queue->hung_up) {
		if (queue->written == 0)
			signal_descriptor(queue);
	} else if (queue->written && queue->readers == 0) {
		syscall(SYS_read, queue->fd, &value, sizeof(value));
		queue->written = 0;
	}
}

void event_queue_raise(struct event_queue *queue, struct event_counter *counter)
{
	pthread_mutex_lock(&queue->lock);
	counter->unread++;
	queue->unread++;
	list_append(&queue->counters, &counter->link);
	/* Even if it is readable already, for a program that waits for edges. */
	signal_descriptor(queue);
	update_account(queue, queue->unread == 1);
	pthread_mutex_unlock(&queue->lock);
}

void event_queue_hang_up(struct event_queue *queue)
{
	pthread_mutex_lock(&queue->lock);
	queue->hung_up = true;
	signal_descriptor(queue);
	pthread_mutex_unlock(&queue->lock);
}

struct reader {
	struct event_queue *queue;
	uint64_t value;
};

static void stop_reading(struct reader *reader)
{
	pthread_mutex_lock(&reader->queue->lock);
	reader->queue->readers--;
	reader->queue->written -= reader->value;
}

static void on_cancel(void *argument)
{
	struct reader *reader = argument;

	stop_reading(reader);
	settle(reader->queue);
	pthread_mutex_unlock(&reader->queue->lock);
}

/* A real read(), so that O_NONBLOCK and SA_RESTART mean what the program expects. */
static int wait_for_descriptor(struct event_queue *queue)
{
	struct reader reader = { .queue = queue };
	volatile int error = 0;

	queue->readers++;
	update_account(queue, true);
	pthread_mutex_unlock(&queue->lock);
	pthread_cleanup_push(on_cancel, &reader);
	if (read(queue->fd, &reader.value, sizeof(reader.value)) < 0)
		error = errno;
	pthread_cleanup_pop(0);
	stop_reading(&reader);
	return error;
}

static void take_oldest(struct event_queue *queue, void **source, int *type)
{
	struct event_counter *counter =
		container_of(list_pop(&queue->counters), struct event_counter, link);

	counter->unacknowledged++;
	queue->unread--;
	if (--counter->unread)
		list_append(&queue->counters, &counter->link);
	*source = counter->source;
	*type = counter->type;
}

int event_queue_get(struct event_queue *queue, void **source, int *type)
{
	int error = 0;

	pthread_mutex_lock(&queue->lock);
	while (list_is_empty(&queue->counters) && !error)
		error = queue->hung_up ? EIO : wait_for_descriptor(queue);
	if (!list_is_empty(&queue->counters)) {
		take_oldest(queue, source, type);
		error = 0;
	}
	settle(queue);
	pthread_mutex_unlock(&queue->lock);
	return error;
}

void event_queue_acknowledge(struct event_queue *queue, struct event_counter *counter,
                             unsigned count)
{
	pthread_mutex_lock(&queue->lock);
	counter->unacknowledged -= min_u32(count, counter->unacknowledged);
	pthread_cond_broadcast(&queue->acknowledged);
	pthread_mutex_unlock(&queue->lock);
}

void event_queue_retract(struct event_queue *queue, struct event_counter *counter)
{
	pthread_mutex_lock(&queue->lock);
	queue->unread -= counter->unread > 0;
	if (counter->unread && --counter->unread == 0)
		list_remove(&counter->link);
	settle(queue);
	pthread_mutex_unlock(&queue->lock);
}

void event_queue_discard(struct event_queue *queue, struct event_counter *counter)
{
	pthread_mutex_lock(&queue->lock);
	queue->unread -= counter->unread;
	counter->unread = 0;
	list_remove(&counter->link);
	settle(queue);
	pthread_mutex_unlock(&queue->lock);
}

void log_unacknowledged(const char *verb, unsigned count)
{
	log_line("%s is waiting for the program to acknowledge %u event%s that it has read", verb,
	         count, count == 1 ? "" : "s");
}

struct account_entry *note_unacknowledged(const char *verb, unsigned count)
{
	struct account_entry *entry =
		count ? account_take_wait(WAIT_FOR_ACKNOWLEDGEMENTS, verb, -1) : NULL;

	if (entry) {
		entry->wait.since_ns = clock_now_ns();
		entry->wait.events = count;
		entry->wait.thread = thread_id();
	}
	return entry;
}

void event_queue_await_acknowledgements(struct event_queue *queue, struct event_counter *counter,
                                        const char *verb)
{
	struct timespec deadline = timespec_of(clock_now_ns() + ACKNOWLEDGEMENT_PATIENCE_NS);
	int cancel = cancel_disable();
	bool is_late = false;

	pthread_mutex_lock(&queue->lock);
	while (counter->unacknowledged) {
		struct account_entry *wait = note_unacknowledged(verb, counter->unacknowledged);

		for (unsigned count = counter->unacknowledged; count == counter->unacknowledged;) {
			if (is_late) {
				pthread_cond_wait(&queue->acknowledged, &queue->lock);
				continue;
			}
			is_late = pthread_cond_timedwait(&queue->acknowledged, &queue->lock,
			                                 &deadline);
			if (is_late && counter->unacknowledged)
				log_unacknowledged(verb, counter->unacknowledged);
		}
		account_give_back(wait);
	}
	pthread_mutex_unlock(&queue->lock);
	cancel_restore(cancel);
}
