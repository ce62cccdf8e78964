/*
 * A connection's state machine, and the calls with which its owner (an rdma_cm id) connects,
 * accepts, rejects and disconnects.
 *
 * An owner abandons a connection when it gives it up without waiting for the peer, and `owner` is
 * then NULL. A SIDR connection is only a request and a reply, which find a UD QP's number.
 *
 * Some tests compare states by their order: REQ_SENT, REQ_RECEIVED, REP_SENT, REP_RECEIVED,
 * ESTABLISHED, DREQ_SENT, DREQ_RECEIVED, TIMEWAIT, DISCONNECTED, CLOSED.
 */
#include <assert.h>
#include <errno.h>

#include "cm/private.h"
#include "fault/points.h"

static bool is_abandoned_in_dreq_sent(const struct cm_connection *connection)
{
	return !connection->owner && connection->state == CM_DREQ_SENT;
}

static void start_timer_of_state(struct cm_connection *connection)
{
	struct cm *cm = connection->cm;
	enum cm_state state = connection->state;

	timer_stop(&cm->timers, &connection->timer);
	connection->awaits_listener = false;
	if (state == CM_REQ_SENT || state == CM_REP_SENT || state == CM_DREQ_SENT ||
	    state == CM_TIMEWAIT || (connection->polls_for_peer_exit && state <= CM_ESTABLISHED))
		cm_start_response_timer(connection);
}

/* The states that may follow each state, as bits. CM_CLOSED may follow any. */
__attribute__((unused)) static const unsigned next_states[CM_CLOSED + 1] = {
	[CM_REQ_SENT] = 1 << CM_REQ_SENT | 1 << CM_REP_RECEIVED,
	[CM_REQ_RECEIVED] = 1 << CM_REP_SENT,
	[CM_REP_SENT] = 1 << CM_ESTABLISHED | 1 << CM_DREQ_RECEIVED,
	[CM_REP_RECEIVED] = 1 << CM_ESTABLISHED,
	[CM_ESTABLISHED] = 1 << CM_DREQ_SENT | 1 << CM_DREQ_RECEIVED,
	[CM_DREQ_SENT] = 1 << CM_TIMEWAIT,
	[CM_DREQ_RECEIVED] = 1 << CM_TIMEWAIT,
	[CM_TIMEWAIT] = 1 << CM_TIMEWAIT | 1 << CM_DISCONNECTED,
	[CM_DISCONNECTED] = 1 << CM_DISCONNECTED,
};

void cm_set_state(struct cm_connection *connection, enum cm_state state)
{
	struct cm *cm = connection->cm;

	assert(state == CM_CLOSED || (next_states[connection->state] & 1U << state));
	cm->awaiting_drep_count -= is_abandoned_in_dreq_sent(connection);
	/* An abandoned connection skips TIMEWAIT, since nobody waits to hear that it is over. */
	connection->state = !connection->owner && state == CM_TIMEWAIT ? CM_DISCONNECTED : state;
	cm->awaiting_drep_count += is_abandoned_in_dreq_sent(connection);
	start_timer_of_state(connection);
	/* Keep up to date the MAD that a peer on another host gets if this process dies. */
	cm_update_exit_mad(connection);
	if (state >= CM_ESTABLISHED && connection->listener) {
		cm_listener_put(connection->listener);
		connection->listener = NULL;
	}
	if (state >= CM_DREQ_SENT)
		cm_release_remote_qp(connection);
	if (state >= CM_TIMEWAIT && !connection->owner)
		cm_connection_end(connection);
}

void cm_set_state_and_notify(struct cm_connection *connection, enum cm_state state,
                             enum cm_event event, const struct cm_message *message)
{
	bool has_owner = connection->owner;

	cm_set_state(connection, state);
	if (has_owner)
		connection->cm->hooks->on_event(connection, event, message);
}

void cm_reject_locally(struct cm_connection *connection, enum cm_reason reason)
{
	struct cm_message refusal = {
		.kind = connection->is_sidr ? MAD_SIDR_REP : MAD_REJ,
		.reason = (uint16_t)(connection->is_sidr ? CM_SIDR_REJECTED : reason),
	};

	cm_set_state_and_notify(connection, CM_CLOSED,
	                        connection->is_sidr ? CM_EVENT_REPLY : CM_EVENT_REJECTED, &refusal);
}

/*
 * Which `dir=` of a fault rule the attempt matches. An attempt to connect to a listener on this
 * same device matches both.
 */
static enum fault_direction direction_of(const struct cm_connection *connection)
{
	struct cm_path arriving = cm_path_reversed(&connection->path);

	if (connection->is_passive)
		return FAULT_RX;
	return cm_listener_find(connection->cm, &arriving) ? FAULT_TX | FAULT_RX : FAULT_TX;
}

void cm_apply_fault_rules(struct cm_connection *connection)
{
	struct drv_device *device = cm_device(connection->cm);
	struct fault_context context = {
		.point = POINT_CONNECTION,
		.device = device->spec,
		.qpn = connection->ours.qpn,
		.peer = &connection->path.remote.gid,
	};
	struct fault_hits hits;

	/* A request from this same process was already counted when it was sent. */
	if (!faults_have_rule_at(device->faults, POINT_CONNECTION) ||
	    comm_id_qpn_block(connection->remote_id) == comm_id_qpn_block(connection->local_id))
		return;
	context.direction = direction_of(connection);
	faults_ask(device->faults, &context, &hits);
	if (hits.count == 0)
		return;
	connection->fault_rejects = hits.rules[0]->kind == FAULT_CM_REJECT;
	/*
	 * cm-timeout drops every message. So does cm-reject at the active end, which makes up the
	 * REJ itself. At the passive end, cm-reject must send its REJ.
	 */
	connection->fault_drops_messages = !connection->fault_rejects || !connection->is_passive;
}

static int check_private_data(enum mad_kind kind, const struct cm_conn_param *param)
{
	return param->private_data_size > cm_private_data_size(kind) ? EINVAL : 0;
}

static struct cm_message build_message(const struct cm_connection *connection, enum mad_kind kind,
                                       const struct cm_conn_param *param)
{
	struct cm_message message = cm_message_from(connection, kind);

	if (param->private_data)
		memcpy(message.private_data, param->private_data, param->private_data_size);
	return message;
}

int cm_connect(struct cm *cm, const struct cm_path *path, bool is_sidr,
               const struct cm_conn_param *param, void *owner, struct cm_connection **created)
{
	enum mad_kind kind = is_sidr ? MAD_SIDR_REQ : MAD_REQ;
	int error = cm_device(cm)->failed || cm->device_is_being_removed
	                    ? EIO
	                    : check_private_data(kind, param);

	if (error)
		return error;

	struct cm_connection *connection = cm_connection_new(cm, path, 0);

	if (!connection)
		return ENOMEM;
	connection->owner = owner;
	connection->is_sidr = is_sidr;
	connection->ours = param->qp_param;
	connection->transaction = mad_transaction_of(
		connection->local_id, cm_service_of(path->port_space, path->remote.port));
	cm_apply_fault_rules(connection);

	struct cm_message request = build_message(connection, kind, param);

	cm_send(connection, &request);
	cm_set_state(connection, CM_REQ_SENT);
	*created = connection;
	return 0;
}

int cm_accept(struct cm_connection *connection, const struct cm_conn_param *param)
{
	enum mad_kind kind = connection->is_sidr ? MAD_SIDR_REP : MAD_REP;

	if (connection->state != CM_REQ_RECEIVED || check_private_data(kind, param))
		return EINVAL;
	if (cm_device(connection->cm)->failed)
		return EIO;
	connection->ours = param->qp_param;

	struct cm_message reply = build_message(connection, kind, param);

	cm_send(connection, &reply);
	cm_set_state(connection, connection->is_sidr ? CM_CLOSED : CM_REP_SENT);
	return 0;
}

static void refuse(struct cm_connection *connection, enum cm_reason reason,
                   const struct cm_conn_param *param)
{
	struct cm_message refusal =
		build_message(connection, connection->is_sidr ? MAD_SIDR_REP : MAD_REJ, param);

	refusal.reason = (uint16_t)(connection->is_sidr ? CM_SIDR_REJECTED : reason);
	refusal.subject = connection->state == CM_REQ_RECEIVED   ? CM_ABOUT_REQ
	                  : connection->state == CM_REP_RECEIVED ? CM_ABOUT_REP
	                                                         : CM_ABOUT_OTHER;
	/* SIDR has no message with which to cancel one's own request. */
	if (connection->is_passive || !connection->is_sidr)
		cm_send(connection, &refusal);
	cm_set_state(connection, CM_CLOSED);
}

int cm_reject(struct cm_connection *connection, enum cm_reason reason,
              const struct cm_conn_param *param)
{
	if (!cm_is_connecting(connection) ||
	    check_private_data(connection->is_sidr ? MAD_SIDR_REP : MAD_REJ, param))
		return EINVAL;
	refuse(connection, reason, param);
	return 0;
}

static void send_and_set_state(struct cm_connection *connection, enum mad_kind kind,
                               enum cm_state then)
{
	struct cm_message message = cm_message_from(connection, kind);

	/* A DREQ names the receiver's QP, and not the sender's. */
	message.qp_param.qpn = connection->theirs.qpn;
	cm_send(connection, &message);
	cm_set_state(connection, then);
}

int cm_establish(struct cm_connection *connection)
{
	if (connection->state != CM_REP_RECEIVED)
		return EINVAL;
	send_and_set_state(connection, MAD_RTU, CM_ESTABLISHED);
	return 0;
}

int cm_presume_established(struct cm_connection *connection)
{
	if (connection->state != CM_REP_SENT)
		return connection->state == CM_ESTABLISHED ? EISCONN : EINVAL;
	cm_set_state_and_notify(connection, CM_ESTABLISHED, CM_EVENT_ESTABLISHED, NULL);
	return 0;
}

/* As in Linux, a disconnect does nothing in any other state. */
void cm_disconnect(struct cm_connection *connection)
{
	if (connection->state == CM_ESTABLISHED)
		send_and_set_state(connection, MAD_DREQ, CM_DREQ_SENT);
	else if (connection->state == CM_DREQ_RECEIVED)
		send_and_set_state(connection, MAD_DREP, CM_TIMEWAIT);
}

void cm_abandon(struct cm_connection *connection)
{
	enum cm_state state = connection->state;

	connection->owner = NULL;
	connection->cm->awaiting_drep_count += is_abandoned_in_dreq_sent(connection);
	if (cm_is_connecting(connection))
		refuse(connection, state == CM_REQ_SENT ? CM_REASON_TIMEOUT : CM_REASON_CONSUMER,
		       &(struct cm_conn_param){ 0 });
	else if (state == CM_ESTABLISHED || state == CM_DREQ_RECEIVED)
		cm_disconnect(connection);
	else if (state != CM_DREQ_SENT)
		cm_set_state(connection, state);
}
