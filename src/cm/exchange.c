/*
 * Sends a connection's messages, retransmits them, and times out. The timeout starts when the MAD
 * is posted, not when the device sends it. A timeout uses up a retry only if the message or its
 * response is known to be lost, because a peer that has not yet read the message is only slow.
 */
#include "cm/private.h"

#define TIMEOUT_NS (UINT64_C(4096) << CM_TIMEOUT)
/* How often a connection that waits asks the device about its peer. */
#define PEER_CHECK_NS (TIMEOUT_NS / 16)
#define TIMEWAIT_NS (TIMEOUT_NS / 4)
/* In `sent_ns`: the timeout has been asked for, and the next cm_run() starts it. */
#define NOT_STARTED TIME_NEVER

enum {
	MAX_NO_LISTENER_RETRIES = 8 /* of 1 ms, 2 ms and so on: 255 ms in all */
};

struct cm_message cm_message_from(const struct cm_connection *connection, enum mad_kind kind)
{
	return (struct cm_message){
		.kind = (uint16_t)kind,
		.transaction = connection->transaction,
		.local_id = connection->local_id,
		.remote_id = connection->remote_id,
		.guid = cm_device(connection->cm)->spec->guid,
		.qp_param = connection->ours,
		.path = connection->path,
		.timeout = kind == MAD_MRA ? CM_MRA_TIMEOUT : CM_TIMEOUT,
		.retries = CM_RETRIES,
	};
}

static void post(struct cm_connection *connection)
{
	if (connection->fault_drops_messages || connection->cm->device_is_being_removed ||
	    !cm_agent_send(&connection->cm->agent, &connection->last_sent, connection))
		return;
	connection->references++;
	connection->in_flight++;
}

void cm_send(struct cm_connection *connection, const struct cm_message *message)
{
	connection->last_sent = *message;
	post(connection);
}

/* Does not resend while the device has yet to send the previous copy. */
void cm_resend(struct cm_connection *connection)
{
	if (!connection->in_flight)
		post(connection);
}

/*
 * `cm->now_ns` is valid only inside cm_run(). So this marks the timeout as not started, and makes
 * the timer expire at once. cm_on_timer() then starts the real timeout.
 */
void cm_start_response_timer(struct cm_connection *connection)
{
	connection->retries_left = CM_RETRIES;
	connection->sent_ns = NOT_STARTED;
	timer_start(&connection->cm->timers, &connection->timer, 0);
}

/*
 * Asks the device whether the peer's process is alive and has read our messages. HW_WATCH_PEER also
 * asks for a notice when it exits. Returns 0 or an errno.
 */
static int ask_about_peer(const struct cm_connection *connection, enum hw_opcode opcode,
                          enum peer_state *peer_state)
{
	const struct cm_path *path = &connection->path;
	struct hw_command command = {
		.opcode = opcode,
		.peer = {
			.gid = path->remote.gid,
			.target = { .comm_id = connection->remote_id, .service = cm_service_of(path->port_space, path->remote.port), .address = path->remote.address },
		},
	};
	int error = drv_command(cm_device(connection->cm), &command);

	*peer_state = error || connection->fault_drops_messages ? PEER_STATE_UNREACHABLE
	                                                        : command.peer.peer_state;
	return error;
}

static enum peer_state query_peer_state(const struct cm_connection *connection)
{
	enum peer_state peer_state;

	(void)ask_about_peer(connection, HW_QUERY_PEER, &peer_state);
	/* The device cannot see this process's own listeners, and reports them as exited. */
	if (peer_state == PEER_STATE_EXITED && !connection->remote_id &&
	    cm_find_by_request(connection->cm, &connection->path.local.gid, connection->local_id))
		return PEER_STATE_RESPONSIVE;
	return peer_state;
}

static void start_timer(struct cm_connection *connection, uint64_t due_ns)
{
	timer_start(&connection->cm->timers, &connection->timer, due_ns);
}

/*
 * Retries a request that found no listener, because perftest and qperf start their client before
 * they listen. On hardware they win that race, since creating a QP takes milliseconds. Here it
 * takes less time than waking the server does. Linux does not retry, so neither does a strict
 * device.
 */
bool cm_await_listener(struct cm_connection *connection)
{
	if (connection->awaits_listener)
		return true;
	if (connection->no_listener_retries == MAX_NO_LISTENER_RETRIES ||
	    cm_device(connection->cm)->strict)
		return false;
	connection->awaits_listener = true;
	connection->sent_ns = connection->cm->now_ns;
	start_timer(connection,
	            connection->sent_ns + (NS_PER_MS << connection->no_listener_retries++));
	return true;
}

void cm_watch_peer(struct cm_connection *connection)
{
	enum peer_state unused;

	/* If the link cannot report the peer's exit, poll for it with the timer. */
	connection->polls_for_peer_exit = ask_about_peer(connection, HW_WATCH_PEER, &unused) != 0;
	if (connection->polls_for_peer_exit && !timer_is_running(&connection->timer))
		start_timer(connection, connection->cm->now_ns + PEER_CHECK_NS);
}

/* When a process exits, Linux sends a DREQ, DREP or REJ for it. Acts as if that had arrived. */
static void handle_peer_exit(struct cm_connection *connection)
{
	if (connection->state == CM_ESTABLISHED)
		cm_set_state_and_notify(connection, CM_DREQ_RECEIVED, CM_EVENT_DISCONNECTED,
		                        &(struct cm_message){ .kind = MAD_DREQ });
	else if (connection->state == CM_DREQ_SENT)
		cm_set_state_and_notify(connection, CM_TIMEWAIT, CM_EVENT_DISCONNECTED,
		                        &(struct cm_message){ .kind = MAD_DREP });
	else
		cm_reject_locally(connection, CM_REASON_CONSUMER);
}

/* The sender of a SIDR request may exit without harm, because the SIDR reply needs no response. */
static bool has_lost_its_peer(const struct cm_connection *connection)
{
	return cm_connection_is_open(connection) && connection->remote_id &&
	       !(connection->is_sidr && connection->is_passive) &&
	       query_peer_state(connection) == PEER_STATE_EXITED;
}

void cm_check_peer(struct cm_connection *connection)
{
	if (has_lost_its_peer(connection))
		handle_peer_exit(connection);
}

static void give_up(struct cm_connection *connection)
{
	struct cm_message rej = cm_message_from(connection, MAD_REJ);

	if (connection->state == CM_DREQ_SENT) {
		cm_set_state_and_notify(connection, CM_TIMEWAIT, CM_EVENT_DISCONNECTED, NULL);
		return;
	}
	rej.reason = CM_REASON_TIMEOUT;
	rej.subject = CM_ABOUT_OTHER;
	if (!connection->is_sidr)
		cm_send(connection, &rej);
	cm_set_state_and_notify(connection, CM_CLOSED, CM_EVENT_UNREACHABLE, NULL);
}

/*
 * --time-scale applies in full only to a peer that is known to be unreachable. Any other peer may
 * yet answer, so its timeout shrinks to no less than 268 ms.
 */
static uint64_t timeout_ns(const struct cm *cm, bool peer_is_gone)
{
	uint64_t scaled_ns =
		(uint64_t)((double)TIMEOUT_NS * cm_device(cm)->faults->options.time_scale);

	return peer_is_gone ? max_u64(scaled_ns, 1)
	                    : min_u64(max_u64(scaled_ns, PEER_CHECK_NS), TIMEOUT_NS);
}

/* Wakes by the shortest timeout. The peer's state at that time decides which applies. */
static void restart_response_timer(struct cm_connection *connection)
{
	struct cm *cm = connection->cm;

	start_timer(connection, cm->now_ns + min_u64(PEER_CHECK_NS, timeout_ns(cm, true)));
}

static void retransmit(struct cm_connection *connection)
{
	connection->awaits_listener = false;
	connection->sent_ns = connection->cm->now_ns;
	cm_resend(connection);
	restart_response_timer(connection);
}

static void on_response_timeout(struct cm_connection *connection)
{
	struct cm *cm = connection->cm;
	enum peer_state peer_state = query_peer_state(connection);
	uint64_t due_ns =
		connection->sent_ns + timeout_ns(cm, peer_state == PEER_STATE_UNREACHABLE);

	/* A peer that has not read our message yet is only slow, so wait again at no cost. */
	if (peer_state == PEER_STATE_HAS_UNREAD) {
		start_timer(connection, cm->now_ns + PEER_CHECK_NS);
	} else if (peer_state == PEER_STATE_EXITED && !connection->has_lost_listener) {
		/* Linux rejects a request as its listener ends. Ours is rejected when it is resent.
		 */
		connection->has_lost_listener = true;
		retransmit(connection);
	} else if (cm->now_ns < due_ns) {
		start_timer(connection, min_u64(due_ns, cm->now_ns + PEER_CHECK_NS));
	} else if (connection->retries_left == 0) {
		give_up(connection);
	} else {
		connection->retries_left--;
		retransmit(connection);
	}
}

static bool awaits_answer(const struct cm_connection *connection)
{
	return connection->state == CM_REQ_SENT || connection->state == CM_REP_SENT ||
	       connection->state == CM_DREQ_SENT;
}

/*
 * The connection's one timer has several jobs. In the order of the branches, it starts a timeout
 * that was asked for, ends TIMEWAIT, delivers an injected rejection, gives up because our device is
 * gone, notices that the peer has exited, resends a request that found no listener, and handles a
 * missing response. The last branch keeps polling for the peer's exit.
 */
void cm_on_timer(struct timer *timer)
{
	struct cm_connection *connection = container_of(timer, struct cm_connection, timer);
	struct cm *cm = connection->cm;

	if (connection->sent_ns == NOT_STARTED && !cm->device_is_gone &&
	    !connection->fault_rejects) {
		connection->sent_ns = cm->now_ns;
		if (connection->state == CM_TIMEWAIT)
			start_timer(connection, cm->now_ns + TIMEWAIT_NS);
		else
			restart_response_timer(connection);
	} else if (connection->state == CM_TIMEWAIT) {
		cm_set_state_and_notify(connection, CM_DISCONNECTED, CM_EVENT_TIMEWAIT_EXIT, NULL);
	} else if (connection->fault_rejects) {
		cm_reject_locally(connection, CM_REASON_CONSUMER);
	} else if (cm->device_is_gone) {
		if (awaits_answer(connection))
			give_up(connection);
	} else if (has_lost_its_peer(connection)) {
		handle_peer_exit(connection);
	} else if (connection->awaits_listener) {
		retransmit(connection);
	} else if (awaits_answer(connection)) {
		on_response_timeout(connection);
	} else {
		start_timer(connection, cm->now_ns + PEER_CHECK_NS);
	}
}
