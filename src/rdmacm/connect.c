/* Connecting, accepting, rejecting and disconnecting, and the events that result. */
#include "diag/misuse.h"
#include "rdmacm/parameters.h"
#include "verbs/deferred.h"

static int start_connecting(struct rcm_id *id, const struct rdma_conn_param *parameters)
{
	struct cm_conn_param conn_param;
	int error = id->state == ID_ROUTE_RESOLVED
	                    ? rcm_conn_param_of(id, parameters, &conn_param)
	                    : REFUSAL(EINVAL, "the id must have had RDMA_CM_EVENT_ROUTE_RESOLVED, "
	                                      "and connects only once");

	if (error)
		return error;
	id->path.transport = id->rdma.qp && id->rdma.qp->qp_type == IBV_QPT_UC ? CM_TRANSPORT_UC
	                                                                       : CM_TRANSPORT_RC;
	error = cm_connect(id->device->cm, &id->path, id_is_datagram(id), &conn_param, id,
	                   &id->connection);
	if (!error)
		id->state = ID_CONNECTED;
	return error;
}

/* Whether librdmacm reads the device's limits on READs, and so crashes if the id has no device. */
static bool librdmacm_reads_device_limits(const struct rdma_cm_id *rdma,
                                          const struct rdma_conn_param *parameters)
{
	if (rdma->ps == RDMA_PS_TCP)
		return parameters;
	return !parameters || parameters->initiator_depth == RDMA_MAX_INIT_DEPTH ||
	       parameters->responder_resources == RDMA_MAX_RESP_RES;
}

EXPORT int rdma_connect(struct rdma_cm_id *rdma, struct rdma_conn_param *parameters)
{
	if (librdmacm_reads_device_limits(rdma, parameters))
		rcm_id_crash_if_no_device(rdma, __func__);

	struct rcm_id *id = id_of(rdma);
	int error = rcm_id_precheck_and_lock(id, VERB_RDMA_CONNECT);

	return error ? rcm_set_errno(error)
	             : rcm_unlock_and_wait_if_sync(id, start_connecting(id, parameters));
}

/*
 * Like rcm_id_precheck_and_lock(), for a call that needs a connection or a connect request. Returns
 * 0 with rcm.lock held, or an errno without it.
 */
static int lock_connected_id(struct rcm_id *id, enum fault_verb verb)
{
	int error = rcm_id_precheck_and_lock(id, verb);

	if (error || id->connection)
		return error;
	rcm_unlock();
	return REFUSAL(EINVAL, "the id has no connection, and no request for one");
}

static int accept_request(struct rcm_id *id, const struct rdma_conn_param *parameters)
{
	struct cm_conn_param conn_param;
	int error = rcm_conn_param_of(id, parameters, &conn_param);
	unsigned room = cm_private_data_size(id_is_datagram(id) ? MAD_SIDR_REP : MAD_REP);

	if (error)
		return error;
	if (id->connection->state != CM_REQ_RECEIVED)
		return REFUSAL(EINVAL, "the request has been answered, or its peer has given up");
	if (!id_is_datagram(id) && (error = rcm_id_move_qp_to_rts(id, &conn_param.qp_param)))
		return error;
	error = conn_param.private_data_size > room
	                ? REFUSAL(EINVAL, "private_data_len is %u, and must be at most %u",
	                          (unsigned)conn_param.private_data_size, room)
	                : cm_accept(id->connection, &conn_param);
	if (error) {
		/* Linux rejects a request that it cannot accept, and librdmacm fails the QP. */
		(void)cm_reject(id->connection, CM_REASON_CONSUMER, &(struct cm_conn_param){ 0 });
		(void)rcm_id_move_qp_to_err(id);
	}
	/* An id that has not been accepted gets no events. */
	id->awaits_accept = error;
	return error;
}

EXPORT int rdma_accept(struct rdma_cm_id *rdma, struct rdma_conn_param *parameters)
{
	if (!rdma->qp && !parameters)
		misuse_crash("rdma_accept was given no conn_param for an id that has no QP");
	if (librdmacm_reads_device_limits(rdma, parameters))
		rcm_id_crash_if_no_device(rdma, __func__);

	struct rcm_id *id = id_of(rdma);
	int error = lock_connected_id(id, VERB_RDMA_ACCEPT);

	if (error)
		return rcm_set_errno(error);
	/* Before rdma_establish() existed, programs answered a REP with rdma_accept(). */
	if (id->connection->state == CM_REP_RECEIVED && !rdma->qp)
		return rcm_unlock_and_set_errno(cm_establish(id->connection));
	error = accept_request(id, parameters);
	if (!id_is_datagram(id))
		return rcm_unlock_and_wait_if_sync(id, error);
	rcm_unlock();
	/* No event follows a SIDR_REP, so acknowledge a synchronous id's request event here. */
	if (!error)
		rcm_ack_last_event(id);
	return rcm_set_errno(error);
}

static int reject(struct rcm_id *id, enum cm_reason reason, const void *private_data, uint8_t size)
{
	struct cm_conn_param conn_param = { .private_data = private_data,
		                            .private_data_size = private_data ? size : 0 };
	int error = lock_connected_id(id, VERB_RDMA_REJECT);

	return error ? rcm_set_errno(error)
	             : rcm_unlock_and_set_errno(cm_reject(id->connection, reason, &conn_param));
}

EXPORT int rdma_reject(struct rdma_cm_id *rdma, const void *private_data, uint8_t size)
{
	return reject(id_of(rdma), CM_REASON_CONSUMER, private_data, size);
}

EXPORT int rdma_reject_ece(struct rdma_cm_id *rdma, const void *private_data, uint8_t size)
{
	return reject(id_of(rdma), CM_REASON_VENDOR_OPTION, private_data, size);
}

EXPORT int rdma_establish(struct rdma_cm_id *rdma)
{
	int error = rdma->qp ? EINVAL : lock_connected_id(id_of(rdma), VERB_RDMA_ESTABLISH);

	return error ? rcm_set_errno(error)
	             : rcm_unlock_and_set_errno(cm_establish(id_of(rdma)->connection));
}

EXPORT int rdma_notify(struct rdma_cm_id *rdma, enum ibv_event_type event)
{
	int error = event == IBV_EVENT_COMM_EST ? lock_connected_id(id_of(rdma), VERB_RDMA_NOTIFY)
	                                        : EINVAL;

	return error ? rcm_set_errno(error)
	             : rcm_unlock_and_set_errno(cm_presume_established(id_of(rdma)->connection));
}

static void disconnect_later(void *id)
{
	(void)rdma_disconnect(id);
}

EXPORT int rdma_disconnect(struct rdma_cm_id *rdma)
{
	if (in_signal_handler_over_data_path())
		return rcm_set_errno(defer_call(disconnect_later, rdma));

	struct rcm_id *id = id_of(rdma);
	int error = rcm_id_precheck_and_lock(id, VERB_RDMA_DISCONNECT);

	if (error)
		return rcm_set_errno(error);
	error = rcm_id_move_qp_to_err(id);
	if (error || !id->connection)
		return rcm_unlock_and_set_errno(
			error ? error : REFUSAL(EINVAL, "the id has no connection"));
	cm_disconnect(id->connection);
	if (id->is_synchronous && id->connection->state >= CM_DISCONNECTED &&
	    list_is_empty(&id->queued_events) && list_is_empty(&id->unqueued_events)) {
		rcm_unlock();
		misuse_warn(MISUSE_ENDLESS_WAIT,
		            "rdma_disconnect was called on a synchronous id that has no connection "
		            "left, so it waits for an event that will not come, as with rdma-core");
		rcm_lock();
	}
	return rcm_unlock_and_wait_if_sync(id, 0);
}

static struct rcm_event *event_for_reply(struct rcm_id *id, const struct cm_message *reply)
{
	if (id_is_datagram(id))
		return rcm_event_new(
			id, reply->reason ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_ESTABLISHED,
			reply->reason);

	struct rcm_event *event = rcm_event_new(
		id, id->rdma.qp ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE, 0);

	if (event)
		event->is_rep = true;
	return event;
}

static struct rcm_event *event_for(struct rcm_id *id, enum cm_event cause,
                                   const struct cm_message *message)
{
	switch (cause) {
	case CM_EVENT_REPLY:
		return event_for_reply(id, message);
	case CM_EVENT_ESTABLISHED:
		return rcm_event_new(id, RDMA_CM_EVENT_ESTABLISHED, 0);
	case CM_EVENT_REJECTED:
		return rcm_event_new(id, RDMA_CM_EVENT_REJECTED, message->reason);
	case CM_EVENT_UNREACHABLE:
		return rcm_event_new(id, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
	case CM_EVENT_DISCONNECTED:
		return rcm_event_new(id, RDMA_CM_EVENT_DISCONNECTED, message ? 0 : -ETIMEDOUT);
	default:
		return rcm_event_new(id, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
	}
}

void rcm_on_event(struct cm_connection *connection, enum cm_event cause,
                  const struct cm_message *message)
{
	struct rcm_event *event = event_for(connection->owner, cause, message);

	if (event && (cause == CM_EVENT_REPLY || cause == CM_EVENT_REJECTED))
		rcm_event_fill_params(event, connection->owner, message);
	rcm_event_raise(event);
}

/*
 * Moves the QP to RTS and sends the RTU. If that fails, the peer hears nothing until the id is
 * destroyed.
 */
static int answer_reply(struct rcm_id *id)
{
	if (!id->connection || id->connection->state != CM_REP_RECEIVED)
		return EINVAL;

	struct cm_qp_param ours = rcm_matching_qp_param(id, &id->connection->theirs);
	int error = rcm_id_move_qp_to_rts(id, &ours);

	return error ? error : cm_establish(id->connection);
}

static void on_reply_read(struct rcm_id *id, struct rdma_cm_event *event)
{
	int error = answer_reply(id);

	id->has_had_connect_error = error;
	event->event = error ? RDMA_CM_EVENT_CONNECT_ERROR : RDMA_CM_EVENT_ESTABLISHED;
	event->status = error ? -1 : 0; /* librdmacm reports -1 here, and not an errno */
	if (error)
		explain(EXPLAIN_EVENT,
		        "RDMA_CM_EVENT_CONNECT_ERROR: the peer has gone since it accepted, "
		        "or the id's QP could not be started: %s",
		        strerrorname_np(error));
}

bool rcm_id_ignores_event(const struct rcm_id *id, const struct rdma_cm_event *event)
{
	return id->has_had_connect_error && (event->event == RDMA_CM_EVENT_REJECTED ||
	                                     event->event == RDMA_CM_EVENT_DISCONNECTED);
}

/*
 * Does what librdmacm does inside rdma_get_cm_event(), and may change the event. `is_rep` is set
 * for the event that a REP caused.
 */
void rcm_on_event_read(struct rcm_id *id, struct rdma_cm_event *event, bool is_rep)
{
	if (is_rep && id->rdma.qp) {
		on_reply_read(id, event);
	} else if (is_rep) {
		event->event = RDMA_CM_EVENT_CONNECT_RESPONSE;
	} else if (rcm_event_is_join_result(event)) {
		rcm_on_join_read(id, event);
	} else if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED) {
		rcm_id_fill_public_device(id);
	} else if (event->event == RDMA_CM_EVENT_DISCONNECTED && id->connection) {
		cm_write_delayed_cqes(id->connection);
	}
	if (event->event == RDMA_CM_EVENT_REJECTED || event->event == RDMA_CM_EVENT_CONNECT_ERROR)
		(void)rcm_id_move_qp_to_err(id);
}
