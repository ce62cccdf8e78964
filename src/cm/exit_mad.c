/*
 * Keeps a connection's exit MAD up to date. That is the REJ, DREQ or DREP that `shadownic run`
 * sends to a peer on another host if this process dies, as the kernel would.
 */
#include "cm/private.h"

/* Builds the message that abandoning the connection would send. Returns false if there is none. */
static bool build_exit_message(const struct cm_connection *connection, struct cm_message *message)
{
	enum cm_state state = connection->state;

	/* The states after CM_DREQ_RECEIVED are those of a connection that has ended. */
	if (connection->is_sidr || connection->fault_drops_messages || state > CM_DREQ_RECEIVED)
		return false;
	/* Established or disconnecting. The earlier states are those of the handshake. */
	if (state >= CM_ESTABLISHED) {
		*message = cm_message_from(connection,
		                           state == CM_DREQ_RECEIVED ? MAD_DREP : MAD_DREQ);
		message->qp_param.qpn = connection->theirs.qpn;
		return true;
	}
	*message = cm_message_from(connection, MAD_REJ);
	message->reason = state == CM_REQ_SENT ? CM_REASON_TIMEOUT : CM_REASON_CONSUMER;
	message->subject = state == CM_REQ_RECEIVED   ? CM_ABOUT_REQ
	                   : state == CM_REP_RECEIVED ? CM_ABOUT_REP
	                                              : CM_ABOUT_OTHER;
	return true;
}

/* If the command fails, the peer will time out instead, as it would if this host crashed. */
void cm_update_exit_mad(struct cm_connection *connection)
{
	struct drv_device *device = cm_device(connection->cm);
	struct hw_command command = { .opcode = HW_SET_EXIT_MAD,
		                      .id = connection->exit_mad,
		                      .exit_mad.peer = connection->path.remote.gid };
	struct cm_message message;
	uint8_t mad[MAD_BYTES];

	/* Only a device with --listen can have a peer on another host. */
	if (!device->spec->has_udp_link)
		return;
	if (build_exit_message(connection, &message)) {
		cm_message_encode(&message, mad);
		command.exit_mad.mad = mad;
	}
	(void)drv_command(device, &command);
	connection->exit_mad = command.id;
}
