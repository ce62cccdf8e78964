/* Handles each incoming CM message. Any message may be lost, late or repeated. */
#include "cm/private.h"
#include "hw/mtu.h"

/* Replies to a message without using a connection's state. */
static void reply_without_connection(struct cm *cm, const struct cm_message *message,
                                     enum mad_kind kind, unsigned reason)
{
	struct cm_message reply = {
		.kind = (uint16_t)kind,
		.transaction = message->transaction,
		.local_id = message->remote_id,
		.remote_id = message->local_id,
		.path = cm_path_reversed(&message->path),
		.reason = (uint16_t)reason,
		.subject = message->kind == MAD_REP ? CM_ABOUT_REP : CM_ABOUT_REQ,
	};

	/*
	 * Our own request loops back when nobody listens, so its destination GID may not be one of
	 * ours.
	 */
	if (cm_agent_find_gid(&cm->agent, &reply.path.local.gid) < 0)
		reply.path.local.gid = reply.path.remote.gid;
	(void)cm_agent_send(&cm->agent, &reply, NULL);
}

static void refuse_request(struct cm *cm, const struct cm_message *request, enum cm_reason reason)
{
	if (request->kind == MAD_REQ)
		reply_without_connection(cm, request, MAD_REJ, reason);
	else
		reply_without_connection(cm, request, MAD_SIDR_REP, CM_SIDR_UNSUPPORTED);
}

/*
 * Sends a message receipt acknowledgement (MRA): the program has not yet answered, and the peer
 * should keep waiting.
 */
static void send_mra(struct cm_connection *connection)
{
	struct cm_message mra = cm_message_from(connection, MAD_MRA);

	mra.subject = connection->is_passive ? CM_ABOUT_REQ : CM_ABOUT_REP;
	cm_send(connection, &mra);
}

/* The peer has missed our answer or is still waiting for one, so resend it or send an MRA. */
static void on_repeated_message(struct cm_connection *connection)
{
	enum mad_kind last_sent = connection->last_sent.kind;

	if (connection->state == CM_REQ_RECEIVED || connection->state == CM_REP_RECEIVED)
		send_mra(connection);
	else if (connection->state == CM_REP_SENT || last_sent == MAD_RTU || last_sent == MAD_REJ ||
	         last_sent == MAD_SIDR_REP)
		cm_resend(connection);
}

/*
 * If the peer reuses a QP that an existing connection still has, that connection is stale.
 * Disconnects it and rejects the new one.
 */
static bool refuse_if_stale(struct cm_connection *connection)
{
	struct cm_connection *old = cm_claim_remote_qp(connection);

	if (!old)
		return false;
	cm_disconnect(old);
	(void)cm_reject(connection, CM_REASON_STALE_CONNECTION, &(struct cm_conn_param){ 0 });
	return true;
}

static void offer_to_listener(struct cm_connection *connection, struct cm_listener *listener,
                              const struct cm_message *request)
{
	cm_apply_fault_rules(connection);
	if (connection->fault_rejects || connection->fault_drops_messages) {
		/* cm_reject() closes the connection at once, so its timer has nothing to reject. */
		connection->fault_rejects = false;
		(void)cm_reject(connection, CM_REASON_CONSUMER, &(struct cm_conn_param){ 0 });
		return;
	}
	if (refuse_if_stale(connection))
		return;
	connection->owner = connection->cm->hooks->on_request(listener->owner, connection, request);
	if (!connection->owner) {
		(void)cm_reject(connection, CM_REASON_NO_RESOURCES, &(struct cm_conn_param){ 0 });
		return;
	}
	connection->listener = listener;
	listener->references++;
	cm_update_exit_mad(connection);
	cm_watch_peer(connection);
}

static enum cm_reason validate_request(const struct cm *cm, const struct cm_message *request)
{
	if (request->kind == MAD_SIDR_REQ)
		return 0;
	if (request->path.transport > CM_TRANSPORT_UC)
		return CM_REASON_INVALID_TRANSPORT;
	return request->path.mtu < IBV_MTU_256 ||
	                       request->path.mtu > port_mtu_of(cm_device(cm)->spec)
	               ? CM_REASON_INVALID_MTU
	               : 0;
}

/* As in Linux, a REQ past the backlog gets no answer, so that its sender tries again. */
static bool refuse_if_backlog_is_full(struct cm_listener *listener,
                                      const struct cm_message *request)
{
	struct cm *cm = listener->cm;

	if (!cm->hooks->backlog_has_room || cm->hooks->backlog_has_room(listener->owner))
		return false;
	if (request->kind == MAD_SIDR_REQ)
		reply_without_connection(cm, request, MAD_SIDR_REP, CM_SIDR_REJECTED);
	return true;
}

static void on_request(struct cm *cm, const struct cm_message *request)
{
	struct cm_path path = cm_path_reversed(&request->path);
	struct cm_connection *connection =
		cm_find_by_request(cm, &path.remote.gid, request->local_id);

	/*
	 * An ended connection has this id, but another PSN or port. So the request is a new one:
	 * the peer's ids have wrapped, or another process has its address.
	 */
	if (connection && !connection->owner && connection->state != CM_DREQ_SENT &&
	    (connection->theirs.psn != request->qp_param.psn ||
	     connection->path.remote.port != path.remote.port)) {
		cm_connection_forget(connection);
		connection = NULL;
	}
	if (connection) {
		on_repeated_message(connection);
		return;
	}

	struct cm_listener *listener = cm_listener_find(cm, &path);
	enum cm_reason reason =
		listener ? validate_request(cm, request) : CM_REASON_INVALID_SERVICE;

	if (!reason && refuse_if_backlog_is_full(listener, request))
		return;
	connection = reason ? NULL : cm_connection_new(cm, &path, request->local_id);
	if (!connection) {
		refuse_request(cm, request, reason ? reason : CM_REASON_NO_RESOURCES);
		return;
	}
	connection->is_sidr = request->kind == MAD_SIDR_REQ;
	connection->transaction = request->transaction;
	connection->theirs = request->qp_param;
	offer_to_listener(connection, listener, request);
}

static void record_remote_id(struct cm_connection *connection, const struct cm_message *message)
{
	if (connection->remote_id)
		return;
	connection->remote_id = message->local_id;
	cm_watch_peer(connection);
}

static void on_rep(struct cm_connection *connection, const struct cm_message *rep)
{
	if (connection->state != CM_REQ_SENT) {
		on_repeated_message(connection);
		return;
	}
	record_remote_id(connection, rep);
	connection->theirs = rep->qp_param;
	cm_set_state(connection, CM_REP_RECEIVED);
	if (refuse_if_stale(connection))
		cm_reject_locally(connection, CM_REASON_STALE_CONNECTION);
	else
		connection->cm->hooks->on_event(connection, CM_EVENT_REPLY, rep);
}

static void on_mra(struct cm_connection *connection, const struct cm_message *mra)
{
	if (connection->state != CM_REQ_SENT && connection->state != CM_REP_SENT)
		return;
	record_remote_id(connection, mra);
	connection->retries_left = CM_RETRIES;
}

/*
 * A REJ can also end an established connection: the active end is established as soon as it has the
 * REP, and the passive end may give up after that.
 */
static void on_rej(struct cm_connection *connection, const struct cm_message *rej)
{
	/*
	 * A REJ without an id means that a repeat of our request arrived after the listener had
	 * stopped. Ignore it.
	 */
	if (!rej->local_id && connection->state != CM_REQ_SENT)
		return;
	if (cm_connection_is_open(connection))
		cm_set_state_and_notify(connection, CM_CLOSED, CM_EVENT_REJECTED, rej);
}

/* As in Linux, the DREP is not sent until the program disconnects or destroys its id. */
static void on_dreq(struct cm_connection *connection, const struct cm_message *dreq)
{
	enum cm_state state = connection->state;
	/* The states before CM_DREQ_SENT are those in which the program has not disconnected. */
	bool defers_drep = state < CM_DREQ_SENT;

	if (dreq->qp_param.qpn != connection->ours.qpn || state == CM_DREQ_RECEIVED ||
	    (state < CM_ESTABLISHED && state != CM_REP_SENT))
		return;
	connection->transaction = dreq->transaction;
	if (!defers_drep)
		reply_without_connection(connection->cm, dreq, MAD_DREP, 0);
	if (state < CM_TIMEWAIT)
		cm_set_state_and_notify(connection, defers_drep ? CM_DREQ_RECEIVED : CM_TIMEWAIT,
		                        CM_EVENT_DISCONNECTED, dreq);
}

static bool is_from_its_peer(const struct cm_connection *connection,
                             const struct cm_message *message)
{
	/*
	 * When nobody listens, this device rejects its own request, so the sender may be our own
	 * GID.
	 */
	if (!gid_equal(&message->path.local.gid, &connection->path.remote.gid) &&
	    !gid_equal(&message->path.local.gid, &connection->path.local.gid))
		return false;
	if (connection->is_sidr != (message->kind == MAD_SIDR_REP) && message->kind != MAD_MRA)
		return false;
	return !connection->remote_id || !message->local_id ||
	       connection->remote_id == message->local_id;
}

static struct cm_connection *connection_for(struct cm *cm, const struct cm_message *message)
{
	/* A REJ that cancels a REQ lacks our id, which the peer has not learned yet. */
	struct cm_connection *connection =
		message->kind == MAD_REJ && !message->remote_id
			? cm_find_by_request(cm, &message->path.local.gid, message->local_id)
			: cm_find_by_id(cm, message->remote_id);

	return connection && is_from_its_peer(connection, message) ? connection : NULL;
}

static bool means_no_listener(const struct cm_message *message)
{
	if (message->kind == MAD_SIDR_REP)
		return message->reason == CM_SIDR_UNSUPPORTED;
	return message->kind == MAD_REJ && !message->local_id &&
	       message->reason == CM_REASON_INVALID_SERVICE;
}

static void deliver(struct cm_connection *connection, const struct cm_message *message)
{
	enum cm_state state = connection->state;

	if (state == CM_REQ_SENT && means_no_listener(message) && cm_await_listener(connection))
		return;
	if (message->kind == MAD_REP && !connection->is_passive)
		on_rep(connection, message);
	else if (message->kind == MAD_MRA)
		on_mra(connection, message);
	else if (message->kind == MAD_REJ)
		on_rej(connection, message);
	else if (message->kind == MAD_DREQ)
		on_dreq(connection, message);
	else if (message->kind == MAD_RTU && state == CM_REP_SENT)
		cm_set_state_and_notify(connection, CM_ESTABLISHED, CM_EVENT_ESTABLISHED, message);
	else if (message->kind == MAD_DREP && state == CM_DREQ_SENT)
		cm_set_state_and_notify(connection, CM_TIMEWAIT, CM_EVENT_DISCONNECTED, message);
	else if (message->kind == MAD_SIDR_REP && state == CM_REQ_SENT)
		cm_set_state_and_notify(connection, CM_CLOSED, CM_EVENT_REPLY, message);
}

void cm_receive(struct cm *cm, const struct cm_message *message)
{
	bool is_request = message->kind == MAD_REQ || message->kind == MAD_SIDR_REQ;

	if (!message->local_id && message->kind != MAD_REJ && message->kind != MAD_SIDR_REP) {
		cm->hooks->on_malformed(cm);
		return;
	}
	if (is_request) {
		on_request(cm, message);
		return;
	}

	struct cm_connection *connection = connection_for(cm, message);

	if (connection)
		deliver(connection, message);
	else if (message->kind == MAD_REP)
		reply_without_connection(cm, message, MAD_REJ, CM_REASON_INVALID_COMM_ID);
	else if (message->kind == MAD_DREQ)
		reply_without_connection(cm, message, MAD_DREP, 0);
}
