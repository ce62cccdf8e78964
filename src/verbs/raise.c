/*
 * Raises asynchronous events. Applies event-drop and event-delay rules, and runs the thread that
 * delivers delayed events.
 */
#include "verbs/raise.h"

#include <stdlib.h>

#include "diag/stats.h"
#include "fault/points.h"
#include "os/fork.h"
#include "os/handover.h"
#include "os/log.h"
#include "os/thread.h"
#include "util/clock.h"
#include "util/lock.h"
#include "verbs/event_text.h"

struct delayed_event {
	struct list link;
	uint64_t due_ns;
	struct sn_context *context;
	struct event_counter *counter;
	uint32_t number;
};

/* Delayed events have their own thread, since the device may be dead. It runs until exit. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the variables below */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct list delayed_events = { &delayed_events, &delayed_events }; /* soonest first */
static struct list parent_events;
static bool has_thread;
static pthread_t thread;

static struct delayed_event *delayed_event_of(struct list *node)
{
	return container_of(node, struct delayed_event, link);
}

static void deliver(struct sn_context *context, struct event_counter *counter, uint32_t number)
{
	stats_record_event(context->device->spec, counter->type, number);
	explain_async_event(context->device->spec, counter->type, number);
	event_queue_raise(&context->async, counter);
}

static void deliver_soonest(void)
{
	/* This waits while a fork is under way; see os/handover.h. */
	background_work_begin();
	pthread_mutex_lock(&lock);
	if (!list_is_empty(&delayed_events) &&
	    delayed_event_of(delayed_events.next)->due_ns <= clock_now_ns()) {
		struct delayed_event *event = delayed_event_of(list_pop(&delayed_events));

		handover_mark_child_copy_stale();
		deliver(event->context, event->counter, event->number);
		free(event);
	}
	pthread_mutex_unlock(&lock);
	background_work_end();
}

static void *deliver_delayed_events(void *unused)
{
	pthread_mutex_lock(&lock);
	while (has_thread) {
		if (list_is_empty(&delayed_events)) {
			pthread_cond_wait(&changed, &lock);
			continue;
		}

		struct timespec due = timespec_of(delayed_event_of(delayed_events.next)->due_ns);

		if (delayed_event_of(delayed_events.next)->due_ns > clock_now_ns()) {
			pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &due);
			continue;
		}

		pthread_mutex_unlock(&lock);
		deliver_soonest();
		pthread_mutex_lock(&lock);
	}
	pthread_mutex_unlock(&lock);
	return NULL;
}

__attribute__((destructor)) static void stop_at_exit(void)
{
	if (pthread_mutex_trylock(&lock))
		return;

	bool stops = has_thread && list_is_empty(&delayed_events);
	pthread_t stopped = thread;

	has_thread &= !stops;
	pthread_cond_signal(&changed);
	pthread_mutex_unlock(&lock);
	if (stops)
		thread_join_at_exit(stopped);
}

static void after_fork_in_child(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	has_thread = false;
}

/*
 * A forked child sets its parent's delayed events aside (see os/fork.h). The copied list head is
 * only ever copied back, since its nodes still point at `delayed_events`.
 */
static void set_aside_parent_state(void)
{
	parent_events = delayed_events;
	list_init(&delayed_events);
}

/* With the lock held. */
static bool ensure_thread(void)
{
	if (!has_thread)
		has_thread =
			thread_start(&thread, "shadownic-late", deliver_delayed_events, NULL) == 0;
	return has_thread;
}

/* In a child whose parent has exited: restores the parent's delayed events. */
static void take_over(void)
{
	pthread_mutex_lock(&lock);
	delayed_events = parent_events;
	if (!list_is_empty(&delayed_events) && !ensure_thread())
		log_line("there is no thread for the delayed events from before the fork");
	pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
	fork_register(FORK_LATE_EVENTS,
	              (struct fork_handlers){ .in_child = after_fork_in_child,
	                                      .set_aside_parent_state = set_aside_parent_state,
	                                      .take_over = take_over });
}

/* Takes ownership of the event, unless it returns false. */
static bool queue_delayed(struct delayed_event *event)
{
	struct list *after = &delayed_events;

	pthread_mutex_lock(&lock);

	bool is_taken = ensure_thread();

	while (after->prev != &delayed_events &&
	       delayed_event_of(after->prev)->due_ns > event->due_ns)
		after = after->prev;
	list_init(&event->link);
	if (is_taken)
		list_append(after, &event->link);
	pthread_cond_signal(&changed);
	pthread_mutex_unlock(&lock);
	return is_taken;
}

void raise_event(struct sn_context *context, struct event_counter *counter,
                 struct fault_context fault_context, uint32_t number)
{
	struct fault_hits hits = { 0 };
	uint64_t delay_ns = 0;

	fault_context.point = POINT_EVENT;
	fault_context.device = context->device->spec;
	fault_context.event = (uint8_t)counter->type;
	if (faults_have_rule_at(context->device->faults, POINT_EVENT))
		faults_ask(context->device->faults, &fault_context, &hits);
	for (unsigned i = 0; i < hits.count; i++) {
		if (hits.rules[i]->kind == FAULT_EVENT_DROP)
			return;
		delay_ns += hits.rules[i]->by_ns;
	}

	struct delayed_event *delayed = delay_ns ? malloc(sizeof(*delayed)) : NULL;

	if (delayed) {
		*delayed = (struct delayed_event){ .due_ns = clock_now_ns() + delay_ns,
			                           .context = context,
			                           .counter = counter,
			                           .number = number };
		if (queue_delayed(delayed))
			return;
		free(delayed);
	}
	if (delay_ns)
		log_line(
			"there is no memory or thread to delay an event with, so it comes on time");
	deliver(context, counter, number);
}

void discard_events(struct sn_context *context, struct event_counter *counter)
{
	pthread_mutex_lock(&lock);
	list_for_each_safe(node, &delayed_events) {
		if (delayed_event_of(node)->counter == counter) {
			list_remove(node);
			free(delayed_event_of(node));
		}
	}
	pthread_mutex_unlock(&lock);
	event_queue_discard(&context->async, counter);
}
