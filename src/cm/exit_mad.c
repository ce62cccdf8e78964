/* Keeps on file what a peer on another host is to hear if this process dies. */
#include "cm/private.h"

/* What abandoning the connection would send. Returns false if that is nothing. */
static bool compose(const struct cm_connection *connection, struct cm_message *message)
{
	enum cm_state state = connection->state;

	if (connection->is_lookup || connection->is_muted || state > CM_DREQ_RECEIVED)
		return false;
	if (state >= CM_ESTABLISHED) {
		*message = cm_message_from(connection,
		                           state == CM_DREQ_RECEIVED ? MAD_DREP : MAD_DREQ);
		message->offer.qpn = connection->theirs.qpn;
		return true;
	}
	*message = cm_message_from(connection, MAD_REJ);
	message->reason = state == CM_REQ_SENT ? CM_REASON_TIMEOUT : CM_REASON_CONSUMER;
	message->subject = state == CM_REQ_RECEIVED   ? CM_ABOUT_REQ
	                   : state == CM_REP_RECEIVED ? CM_ABOUT_REP
	                                              : CM_ABOUT_OTHER;
	return true;
}

/* If it fails, the peer is left to its timeouts, as by a host that has crashed. */
void cm_update_exit_mad(struct cm_connection *connection)
{
	struct drv_device *device = cm_device(connection->cm);
	struct hw_command command = { .opcode = HW_SET_EXIT_MAD,
		                      .id = connection->exit_mad,
		                      .exit_mad.peer = connection->path.remote.gid };
	struct cm_message message;
	uint8_t mad[MAD_BYTES];

	if (!device->spec->listens)
		return;
	if (compose(connection, &message)) {
		cm_message_encode(&message, mad);
		command.exit_mad.mad = mad;
	}
	(void)drv_command(device, &command);
	connection->exit_mad = command.id;
}
