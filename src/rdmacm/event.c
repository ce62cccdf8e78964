/*
 * Raises an id's events, passes them to its channel, and waits for their acknowledgement.
 *
 * An event's owner is the id that waits for its acknowledgement, which for a connect request is the
 * listener. The event is first on its owner's `unqueued_events`, where a fault rule may delay it.
 * It moves to `queued_events` when it enters the channel.
 */
#include "rdmacm/event.h"

#include <stdlib.h>

#include "diag/stats.h"
#include "fault/points.h"
#include "fault/words.h"
#include "os/log.h"
#include "runtime/rules.h"
#include "util/lock.h"
#include "verbs/event_text.h"

static struct rcm_event *event_of(struct list *node)
{
	return container_of(node, struct rcm_event, in_owner_list);
}

struct rcm_event *rcm_event_new(struct rcm_id *id, int number, int status)
{
	enum rdma_cm_event_type type = (enum rdma_cm_event_type)number;
	/* Each id keeps one event allocated ahead, so that it gets one even if memory runs out. */
	struct rcm_event *event = id->spare_event ? id->spare_event : calloc(1, sizeof(*event));

	id->spare_event = calloc(1, sizeof(*event));
	if (!event) {
		log_line("there is no memory for %s, so it is lost", rdma_event_str(type));
		return NULL;
	}
	event->rdma = (struct rdma_cm_event){ .id = &id->rdma, .event = type, .status = status };
	event->owner = id;
	event->generation = rcm.generation;
	list_init(&event->in_owner_list);
	list_init(&event->in_channel);
	return event;
}

/* Discarding an unread connection request also destroys the id that was made for it. */
static void
discard(struct rcm_event *event) // NOLINT(misc-no-recursion): such an id has no requests
{
	list_remove(&event->in_owner_list);
	if (event->rdma.listen_id) {
		rcm_id_close(id_of(event->rdma.id));
		rcm_id_free(id_of(event->rdma.id));
	}
	free(event);
}

/* Applies event-drop and event-delay rules. Returns false if the event is dropped. */
static bool event_survives_faults(struct rcm_event *event, struct rcm_id *id)
{
	struct fault_context fault_context = {
		.point = POINT_EVENT,
		.device = id->device ? id->device->spec : NULL,
		.qpn = id->connection ? id->connection->ours.qpn : 0,
		.event = (uint8_t)(FIRST_CM_EVENT + event->rdma.event),
	};
	struct fault_hits hits = { 0 };
	uint64_t delay_ns = 0;

	if (faults_have_rule_at(process_faults(), POINT_EVENT))
		faults_ask(process_faults(), &fault_context, &hits);
	for (unsigned i = 0; i < hits.count; i++) {
		if (hits.rules[i]->kind == FAULT_EVENT_DROP)
			return false;
		delay_ns += hits.rules[i]->by_ns;
	}
	event->due_ns = delay_ns ? clock_now_ns() + delay_ns : 0;
	/* The stats leave out the events of address and route resolution, which come first. */
	if (fault_context.device && event->rdma.event >= RDMA_CM_EVENT_CONNECT_REQUEST)
		stats_record_event(fault_context.device, fault_context.event, fault_context.qpn);
	return true;
}

void rcm_event_raise(struct rcm_event *event)
{
	if (!event)
		return;

	struct rcm_id *id = id_of(event->rdma.id);

	/* Until it is accepted, a connect request's id gets no event but the request itself. */
	if (id->awaits_accept && !event->rdma.listen_id) {
		free(event);
		return;
	}
	/* Fault rules cannot name the events from ADDRINFO_RESOLVED on. */
	if ((int)event->rdma.event >= RCM_EVENT_ADDRINFO_RESOLVED ||
	    event_survives_faults(event, id)) {
		event->owner->unread_requests += event->rdma.listen_id != NULL;
		list_append(&event->owner->unqueued_events, &event->in_owner_list);
		rcm_queue_due_events(event->owner);
	} else if (event->rdma.listen_id) {
		/*
		 * A dropped connect request stays unanswered, as if the program had ignored it. It
		 * never enters the channel, and is listed only so that it is freed with the
		 * listener.
		 */
		list_append(&event->owner->queued_events, &event->in_owner_list);
		event->due_ns = TIME_NEVER;
	} else {
		free(event);
	}
}

void rcm_queue_due_events(struct rcm_id *id)
{
	struct rcm_channel *channel = id->channel;

	list_remove(&id->among_delayed);
	while (channel && !list_is_empty(&id->unqueued_events)) {
		struct rcm_event *event = event_of(id->unqueued_events.next);

		if (event->due_ns && event->due_ns > clock_now_ns()) {
			list_append(&rcm.delayed_ids, &id->among_delayed);
			return;
		}
		list_append(&id->queued_events, list_pop(&id->unqueued_events));
		list_append(&channel->events, &event->in_channel);
		explain_cm_event((int)event->rdma.event, event->rdma.status);
		event_queue_raise(&channel->queue, &channel->tokens);
	}
}

uint64_t rcm_queue_delayed_events(uint64_t now_ns)
{
	uint64_t due_ns = TIME_NEVER;

	list_for_each_safe(node, &rcm.delayed_ids) {
		struct rcm_id *id = container_of(node, struct rcm_id, among_delayed);

		if (event_of(id->unqueued_events.next)->due_ns <= now_ns)
			rcm_queue_due_events(id);
		if (!list_is_empty(&id->among_delayed))
			due_ns = min_u64(due_ns, event_of(id->unqueued_events.next)->due_ns);
	}
	return due_ns;
}

/*
 * Takes the id's unread events out of its channel, and puts them back first on `unqueued_events`.
 */
void rcm_unqueue_events(struct rcm_id *id)
{
	struct list *first_unqueued = id->unqueued_events.next;

	list_for_each_safe(node, &id->queued_events) {
		if (event_of(node)->due_ns == TIME_NEVER)
			continue;
		list_remove(&event_of(node)->in_channel);
		event_queue_retract(&id->channel->queue, &id->channel->tokens);
		list_remove(node);
		list_append(first_unqueued, node);
	}
}

void rcm_discard_events(struct rcm_id *id) // NOLINT(misc-no-recursion)
{
	rcm_unqueue_events(id);
	list_remove(&id->among_delayed);
	list_for_each_safe(node, &id->unqueued_events)
		discard(event_of(node));
	list_for_each_safe(node, &id->queued_events)
		discard(event_of(node));
}

/* Releases rcm.lock while it waits. After the deadline it logs a message, and goes on waiting. */
void rcm_await_acknowledgements(struct acknowledgements *pending, const char *verb)
{
	struct timespec deadline = timespec_of(clock_now_ns() + ACKNOWLEDGEMENT_TIMEOUT_NS);
	sem_t done;

	if (!pending->missing)
		return;

	struct stats_entry *wait = show_ack_wait_in_stats(verb, pending->missing);

	sem_init(&done, 0, 0);
	pending->done = &done;
	for (bool has_deadline = true; pending->missing;) {
		if (wait)
			wait->wait.events = pending->missing;
		rcm_unlock();

		int cancel = cancel_disable();
		bool is_late = (has_deadline ? sem_clockwait(&done, CLOCK_MONOTONIC, &deadline)
		                             : sem_wait(&done)) &&
		               errno == ETIMEDOUT;

		cancel_restore(cancel);
		rcm_lock();
		if (is_late && pending->missing)
			log_unacknowledged(verb, pending->missing);
		has_deadline &= !is_late;
	}
	pending->done = NULL;
	stats_entry_free(wait);
}

static void acknowledge(struct acknowledgements *pending)
{
	if (--pending->missing == 0 && pending->done)
		sem_post(pending->done);
}

EXPORT int rdma_ack_cm_event(struct rdma_cm_event *rdma)
{
	if (!rdma)
		return rcm_set_errno(EINVAL);

	struct rcm_event *event = container_of(rdma, struct rcm_event, rdma);

	if (rcm_is_inherited(event->generation))
		return 0;
	rcm_lock();
	if (event->join_acknowledgements)
		acknowledge(event->join_acknowledgements);
	acknowledge(&event->owner->acknowledgements);
	free(event);
	return rcm_unlock_and_set_errno(0);
}

int rdma_write_cm_event(struct rdma_cm_id *rdma, enum rdma_cm_event_type type, int status,
                        uint64_t argument);

EXPORT int rdma_write_cm_event(struct rdma_cm_id *rdma, enum rdma_cm_event_type type, int status,
                               uint64_t argument)
{
	int error = (int)type == RCM_EVENT_USER || (int)type == RCM_EVENT_INTERNAL
	                    ? rcm_id_precheck_and_lock(id_of(rdma), VERB_RDMA_WRITE_CM_EVENT)
	                    : EINVAL;

	if (error)
		return rcm_set_errno(error);

	struct rcm_event *event = rcm_event_new(id_of(rdma), (int)type, status);

	if (event)
		memcpy(&event->rdma.param, &argument, sizeof(argument));
	rcm_event_raise(event);
	return rcm_unlock_and_set_errno(event ? 0 : ENOMEM);
}
