/*
 * Logs what each asynchronous or rdma_cm event that reports a failure means, for --explain. Also
 * records when the program reads one, which `explore` uses to tell who knew of an error.
 * Every event is also a step of explore's timeline.
 */
#include "verbs/event_text.h"

#include <rdma/rdma_cma.h>

#include "diag/diag_log.h"
#include "diag/timeline.h"
#include "fault/words.h"
#include "util/base.h"

#define DESCRIBE(type, meaning) [type] = { #type, meaning }

struct event_description {
	const char *name;
	const char *meaning;
};

enum {
	REJECTED_FOR_NO_LISTENER = 8,
	REJECTED_BY_CONSUMER = 28,
};

static const struct event_description object_events[] = {
	DESCRIBE(IBV_EVENT_CQ_ERR, "it has overrun or broken, and its QPs fail with it"),
	DESCRIBE(IBV_EVENT_SRQ_ERR, "it has broken, and its QPs fail with it"),
	DESCRIBE(IBV_EVENT_QP_FATAL, "it has failed, and is in ERR"),
	DESCRIBE(IBV_EVENT_QP_REQ_ERR, "its peer sent an invalid request, and it is in ERR"),
	DESCRIBE(IBV_EVENT_QP_ACCESS_ERR, "it refused its peer access to memory, and is in ERR"),
};

static const struct event_description device_events[] = {
	DESCRIBE(IBV_EVENT_DEVICE_FATAL, "the device has failed or gone"),
	DESCRIBE(IBV_EVENT_PORT_ERR, "its port is down"),
	DESCRIBE(IBV_EVENT_GID_CHANGE, "its addresses have changed, which cuts its connections"),
};

static const struct event_description cm_events[] = {
	DESCRIBE(RDMA_CM_EVENT_ADDR_ERROR, "no device reaches that address"),
	DESCRIBE(RDMA_CM_EVENT_ROUTE_ERROR, "there is no route to that address"),
	DESCRIBE(RDMA_CM_EVENT_CONNECT_ERROR, "the connection failed while it was being made"),
	DESCRIBE(RDMA_CM_EVENT_UNREACHABLE, "the peer never answered"),
	DESCRIBE(RDMA_CM_EVENT_REJECTED, "the connection was refused"),
	DESCRIBE(RDMA_CM_EVENT_DEVICE_REMOVAL, "the id's device has gone, so destroy the id"),
	DESCRIBE(RDMA_CM_EVENT_ADDR_CHANGE, "the address of the id's device has changed"),
};

#define IS_IN(table, type) ((size_t)(type) < ARRAY_SIZE(table) && (table)[type].name)

static const char *object_noun(int type)
{
	if (type == IBV_EVENT_SRQ_ERR)
		return "SRQ";
	return type == IBV_EVENT_CQ_ERR ? "CQ" : "QP";
}

void explain_async_event(const struct device_spec *device, int type, uint32_t number)
{
	TIMELINE_NOTE(.type = STEP_EVENT, .code = (uint8_t)type, .value = number);
	if (IS_IN(object_events, type))
		explain(EXPLAIN_EVENT, "%s %u: %s: %s", object_noun(type), number,
		        object_events[type].name, object_events[type].meaning);
	else if (IS_IN(device_events, type))
		explain(EXPLAIN_EVENT, "%s: %s: %s", device->name, device_events[type].name,
		        device_events[type].meaning);
}

void explain_cm_event(int type, int status)
{
	TIMELINE_NOTE(.type = STEP_EVENT, .code = (uint8_t)(FIRST_CM_EVENT + type));
	/*
	 * DISCONNECTED may mean that the peer has died, so it counts as a notification. It gets no
	 * message, because every healthy connection ends with it too.
	 */
	if (type == RDMA_CM_EVENT_DISCONNECTED)
		diag_log_note_notified(EXPLAIN_EVENT);
	if (!IS_IN(cm_events, type))
		return;

	const char *meaning = cm_events[type].meaning;

	if (type == RDMA_CM_EVENT_REJECTED && status == REJECTED_FOR_NO_LISTENER)
		meaning = "nobody listens at that address and port";
	else if (type == RDMA_CM_EVENT_REJECTED && status == REJECTED_BY_CONSUMER)
		meaning = "the peer's program refused the connection, or gave it up";
	explain(EXPLAIN_EVENT, "%s, status %d: %s", cm_events[type].name, status, meaning);
}

void note_async_event_read(int type)
{
	TIMELINE_NOTE(.type = STEP_EVENT_READ, .code = (uint8_t)type);
	if (IS_IN(object_events, type) || IS_IN(device_events, type))
		diag_log_note_event_read();
}

void note_cm_event_read(int type)
{
	TIMELINE_NOTE(.type = STEP_EVENT_READ, .code = (uint8_t)(FIRST_CM_EVENT + type));
	if (IS_IN(cm_events, type) || type == RDMA_CM_EVENT_DISCONNECTED)
		diag_log_note_event_read();
}
