/*
 * Keeps events in order, and keeps the queue's descriptor readable exactly while there are any. The
 * descriptor is made readable by sending it one-byte datagrams, called tokens.
 *
 * Each source of events, such as a CQ, has an event_counter for each type of event. Consecutive
 * events of one counter are stored as one run, and each counter embeds its first run, so raising an
 * event seldom allocates.
 */
#include "verbs/event_queue.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "diag/misuse.h"
#include "os/log.h"
#include "os/streams.h"
#include "os/thread.h"
#include "util/barrier.h"
#include "util/clock.h"
#include "util/lock.h"

/*
 * An eventfd cannot raise SIGIO, and a pipe takes two descriptors. So this is a local socket that
 * is connected to itself, which also keeps every other sender out. Returns -1 with errno set.
 */
static int open_descriptor(void)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct sockaddr *name = (struct sockaddr *)&address;
	socklen_t length = sizeof(address);
	int fd = FD_AVOIDING_STDIO(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));

	/* Given only the family, bind() picks an unused abstract name. */
	if (fd >= 0 && (bind(fd, name, sizeof(address.sun_family)) ||
	                getsockname(fd, name, &length) || syscall(SYS_connect, fd, name, length))) {
		int error = errno;

		syscall(SYS_close, fd);
		errno = error;
		return -1;
	}
	return fd;
}

static struct event_run *run_at(struct list *in_queue)
{
	return container_of(in_queue, struct event_run, in_queue);
}

static struct event_run *newest_run(struct event_counter *counter)
{
	return container_of(counter->runs.prev, struct event_run, in_counter);
}

/* Returns the run that an event of `counter` joins. */
static struct event_run *run_to_extend(struct event_queue *queue, struct event_counter *counter)
{
	if (!list_is_empty(&queue->runs) && run_at(queue->runs.prev)->counter == counter)
		return run_at(queue->runs.prev);

	struct event_run *run = counter->own_run.length ? malloc(sizeof(*run)) : &counter->own_run;

	/* Out of memory, add the event to an earlier run: out of order is better than lost. */
	if (!run)
		return newest_run(counter);
	*run = (struct event_run){ .counter = counter };
	list_init(&run->in_queue);
	list_init(&run->in_counter);
	list_append(&queue->runs, &run->in_queue);
	list_append(&counter->runs, &run->in_counter);
	return run;
}

static void shorten_run(struct event_queue *queue, struct event_run *run, unsigned count)
{
	queue->unread -= count;
	run->length -= count;
	if (run->length)
		return;
	list_remove(&run->in_queue);
	list_remove(&run->in_counter);
	if (run != &run->counter->own_run)
		free(run);
}

int event_queue_init(struct event_queue *queue)
{
	pthread_condattr_t monotonic;

	*queue = (struct event_queue){ .fd = open_descriptor() };
	if (queue->fd < 0)
		return errno;
	lock_init(&queue->lock);
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&queue->acknowledged, &monotonic);
	list_init(&queue->runs);
	return 0;
}

void event_queue_show_in_stats(struct event_queue *queue, enum wait_kind kind, const char *verb)
{
	queue->kind = kind;
	queue->verb = verb;
}

/* Shows in the stats file who waits and how many events are unread. Needs the lock. */
static void update_stats(struct event_queue *queue, bool begins_wait)
{
	if (unlikely(!queue->entry) && begins_wait && queue->verb)
		queue->entry = stats_wait_entry_alloc(queue->kind, queue->verb, queue->fd);
	if (unlikely(!queue->entry))
		return;

	struct wait_counters *wait = &queue->entry->wait;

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
	list_for_each_safe(node, &queue->runs)
		shorten_run(queue, run_at(node), run_at(node)->length);
	stats_entry_free(queue->entry);
	pthread_cond_destroy(&queue->acknowledged);
}

void event_counter_init(struct event_counter *counter, void *source, int type)
{
	*counter = (struct event_counter){ .source = source, .type = type };
	list_init(&counter->runs);
}

/* Sends one token. Under the lock we make bare system calls, which are not cancellation points. */
static void signal_descriptor(struct event_queue *queue)
{
	if (syscall(SYS_sendto, queue->fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0) == 1)
		queue->tokens++;
}

/*
 * Stops early if a reader has taken a token without yet counting it. That reader then calls
 * sync_descriptor() itself.
 */
static void drain_descriptor(struct event_queue *queue, unsigned tokens_to_keep)
{
	char token;

	while (queue->tokens > tokens_to_keep &&
	       syscall(SYS_recvfrom, queue->fd, &token, 1, MSG_DONTWAIT, NULL, NULL) == 1)
		queue->tokens--;
}

/* Makes the descriptor readable if the queue has events or has hung up, and otherwise drains it. */
static void sync_descriptor(struct event_queue *queue)
{
	update_stats(queue, false);
	if (!queue->unread && !queue->hung_up)
		drain_descriptor(queue, 0);
	else if (queue->tokens == 0)
		signal_descriptor(queue);
}

void event_queue_raise(struct event_queue *queue, struct event_counter *counter)
{
	pthread_mutex_lock(&queue->lock);
	run_to_extend(queue, counter)->length++;
	queue->unread++;
	/* Signal even a readable descriptor: the program may use edge-triggered epoll or SIGIO. */
	signal_descriptor(queue);
	/* Drop spare tokens, since a full socket would trigger no more edges. */
	drain_descriptor(queue, queue->readers + 1);
	update_stats(queue, queue->unread == 1);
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
	char token;
	bool has_token;
};

/* Takes the queue's lock, and returns with it held. */
static void stop_reading(struct reader *reader)
{
	pthread_mutex_lock(&reader->queue->lock);
	reader->queue->readers--;
	reader->queue->tokens -= reader->has_token;
}

static void on_cancel(void *argument)
{
	struct reader *reader = argument;

	stop_reading(reader);
	sync_descriptor(reader->queue);
	pthread_mutex_unlock(&reader->queue->lock);
}

/*
 * Drops the lock while it waits. It uses a real read(), so that O_NONBLOCK and SA_RESTART mean what
 * the program expects.
 */
static int wait_for_descriptor(struct event_queue *queue)
{
	struct reader reader = { .queue = queue };
	volatile int error = 0;

	queue->readers++;
	update_stats(queue, true);
	pthread_mutex_unlock(&queue->lock);
	pthread_cleanup_push(on_cancel, &reader);
	reader.has_token = read(queue->fd, &reader.token, 1) >= 0;
	if (!reader.has_token)
		error = errno;
	pthread_cleanup_pop(0);
	stop_reading(&reader);
	return error;
}

static void take_oldest(struct event_queue *queue, void **source, int *type)
{
	struct event_counter *counter = run_at(queue->runs.next)->counter;

	counter->unacknowledged = (int)((unsigned)counter->unacknowledged + 1);
	shorten_run(queue, run_at(queue->runs.next), 1);
	*source = counter->source;
	*type = counter->type;
}

int event_queue_get(struct event_queue *queue, void **source, int *type)
{
	int error = 0;

	pthread_mutex_lock(&queue->lock);
	while (!queue->unread && !error)
		error = queue->hung_up ? EIO : wait_for_descriptor(queue);
	if (queue->unread) {
		take_oldest(queue, source, type);
		error = 0;
	}
	sync_descriptor(queue);
	pthread_mutex_unlock(&queue->lock);
	return error;
}

void event_queue_acknowledge(struct event_queue *queue, struct event_counter *counter,
                             unsigned count)
{
	pthread_mutex_lock(&queue->lock);
	counter->unacknowledged = (int)((unsigned)counter->unacknowledged - count);
	pthread_cond_broadcast(&queue->acknowledged);
	pthread_mutex_unlock(&queue->lock);
}

void event_queue_retract(struct event_queue *queue, struct event_counter *counter)
{
	pthread_mutex_lock(&queue->lock);
	if (!list_is_empty(&counter->runs))
		shorten_run(queue, newest_run(counter), 1);
	sync_descriptor(queue);
	pthread_mutex_unlock(&queue->lock);
}

void event_queue_discard(struct event_queue *queue, struct event_counter *counter)
{
	pthread_mutex_lock(&queue->lock);
	list_for_each_safe(node, &counter->runs) {
		struct event_run *run = container_of(node, struct event_run, in_counter);

		shorten_run(queue, run, run->length);
	}
	sync_descriptor(queue);
	pthread_mutex_unlock(&queue->lock);
}

void log_unacknowledged(const char *verb, unsigned count)
{
	log_line("%s is waiting for the program to acknowledge %u event%s that it has read", verb,
	         count, count == 1 ? "" : "s");
}

struct stats_entry *show_ack_wait_in_stats(const char *verb, unsigned count)
{
	struct stats_entry *entry =
		count ? stats_wait_entry_alloc(WAIT_FOR_ACKNOWLEDGEMENTS, verb, -1) : NULL;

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
	struct timespec deadline = timespec_of(clock_now_ns() + ACKNOWLEDGEMENT_TIMEOUT_NS);
	int cancel = cancel_disable();
	bool is_late = false;

	pthread_mutex_lock(&queue->lock);
	while (counter->unacknowledged > 0) {
		int count = counter->unacknowledged;
		struct stats_entry *wait = show_ack_wait_in_stats(verb, (unsigned)count);

		while (count == counter->unacknowledged) {
			if (is_late) {
				pthread_cond_wait(&queue->acknowledged, &queue->lock);
				continue;
			}
			is_late = pthread_cond_timedwait(&queue->acknowledged, &queue->lock,
			                                 &deadline);
			if (is_late && counter->unacknowledged > 0)
				log_unacknowledged(verb, (unsigned)counter->unacknowledged);
		}
		stats_entry_free(wait);
	}

	/* The count is negative if the program has acknowledged more events than it read. */
	unsigned excess = -(unsigned)counter->unacknowledged;

	pthread_mutex_unlock(&queue->lock);
	cancel_restore(cancel);
	if (excess)
		misuse_hang("%s never returns: the program has acknowledged %u more event%s than "
		            "it has read",
		            verb, excess, excess == 1 ? "" : "s");
}
