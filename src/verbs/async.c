/* Reading and acknowledging asynchronous events. */
#include "os/handover.h"
#include "verbs/entry.h"
#include "verbs/event_text.h"

enum element {
	ELEMENT_NONE,
	ELEMENT_CQ,
	ELEMENT_QP,
	ELEMENT_SRQ,
};

static enum element element_of(enum ibv_event_type type)
{
	switch (type) {
	case IBV_EVENT_CQ_ERR:
		return ELEMENT_CQ;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return ELEMENT_QP;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return ELEMENT_SRQ;
	default:
		return ELEMENT_NONE;
	}
}

EXPORT int ibv_get_async_event(struct ibv_context *ibv, struct ibv_async_event *event)
{
	struct sn_context *context = context_of(ibv);
	void *source;
	int type;

	/* Reading an event makes a forked child's copy of the device stale; see os/handover.h. */
	handover_mark_child_copy_stale();
	if (set_errno(refuse_if_inherited(context)) ||
	    set_errno(apply_verb_faults(context->device, VERB_GET_ASYNC_EVENT, NULL)) ||
	    set_errno(event_queue_get(&context->async, &source, &type)))
		return -1;
	note_async_event_read(type);
	*event = (struct ibv_async_event){ .event_type = (enum ibv_event_type)type };
	switch (element_of(event->event_type)) {
	case ELEMENT_CQ:
		event->element.cq = &((struct sn_cq *)source)->ibv;
		break;
	case ELEMENT_QP:
		event->element.qp = &((struct sn_qp *)source)->ibv;
		break;
	case ELEMENT_SRQ:
		event->element.srq = &((struct sn_srq *)source)->ibv;
		break;
	case ELEMENT_NONE:
		event->element.port_num = (int)context_event_port(context, source);
		break;
	}
	return 0;
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	switch (element_of(event->event_type)) {
	case ELEMENT_CQ:
		object_acknowledge_event(&cq_of(event->element.cq)->object, event->event_type);
		break;
	case ELEMENT_QP:
		object_acknowledge_event(&qp_of(event->element.qp)->object, event->event_type);
		break;
	case ELEMENT_SRQ:
		object_acknowledge_event(&srq_of(event->element.srq)->object, event->event_type);
		break;
	case ELEMENT_NONE:
		break;
	}
}
