/*
 * MADs from the network, into a live connection manager that both connects and listens. It must end
 * with no connection left, and must be able to encode each message that it decodes.
 */
#include "../unit/support/manager.h"
#include "cm/message.h"
#include "input.h"

enum {
	GRH_BYTES = 40,
	MAX_PAUSE_BITS = 29,
};

static struct cm_connection *connections[2];
static struct cm_message samples[2]; /* a connection's last, at each end */

static void check_round_trip(const uint8_t *mad, uint32_t length)
{
	uint8_t first[MAD_BYTES];
	uint8_t second[MAD_BYTES];
	struct cm_message message;

	if (!cm_message_decode(&message, mad, length))
		return;
	cm_message_encode(&message, first);
	assert_true(cm_message_decode(&message, first, MAD_BYTES));
	cm_message_encode(&message, second);
	assert_true(memcmp(first, second, MAD_BYTES) == 0);
}

/* The input is laid over a message that names a live connection, which chance would miss. */
static void send_mad(struct input *input)
{
	uint8_t choice = take_byte(input);
	const struct cm_connection *connection = connections[choice % 2];
	struct cm_message message = samples[choice % 2];
	uint8_t payload[GRH_BYTES + 2 * MAD_BYTES] = { 0 };
	uint8_t *mad = payload + GRH_BYTES;
	struct packet packet = {
		.flags = PACKET_FIRST | PACKET_LAST,
		.transport = PACKET_UD,
		.mtu_log2 = 12,
		.dest_qpn = GSI_QPN,
		.source_qpn = GSI_QPN,
		.key = GSI_QKEY,
		.length = GRH_BYTES + (choice & 2 ? take_byte(input) * 2U : MAD_BYTES),
	};

	message.kind = (uint16_t)(MAD_REQ + choice / 4 % (MAD_SIDR_REP - MAD_REQ + 1));
	message.local_id = connection ? connection->remote_id : 0;
	message.remote_id = connection ? connection->local_id : 0;
	cm_message_encode(&message, mad);
	for (unsigned changes = take_byte(input) % 16; changes; changes--) {
		uint8_t at = take_byte(input);

		mad[at] ^= take_byte(input);
	}
	memset(payload, 0, GRH_BYTES);
	payload[20] = 0x45;
	memcpy(payload + 32, remote->spec.gids[0].raw + 12, 4);
	memcpy(payload + 36, local->spec.gids[0].raw + 12, 4);
	check_round_trip(mad, packet.length - GRH_BYTES);
	rig_forge_packet(&packet, payload, true);
}

static void answer(struct cm_connection **connection, uint8_t choice)
{
	const struct cm_conn_param words = { .qp_param.qpn = 0x200U + choice };

	if (choice == 0)
		(void)cm_accept(*connection, &words);
	else if (choice == 1)
		(void)cm_reject(*connection, CM_REASON_CONSUMER, &words);
	else if (choice == 2)
		(void)cm_establish(*connection);
	else if (choice == 3)
		cm_disconnect(*connection);
	else if (choice == 4)
		(void)cm_presume_established(*connection);
	else
		cm_abandon(*connection), *connection = NULL;
}

static void act(struct input *input)
{
	uint8_t choice = take_byte(input);
	struct cm_connection **connection = &connections[choice % 2];

	if (client.request)
		connections[1] = client.request;
	client.request = NULL;
	if (choice / 2 % 8 == 7)
		managers_run_for(UINT64_C(1) << take_byte(input) % MAX_PAUSE_BITS);
	else if (*connection)
		answer(connection, choice / 2 % 8);
	managers_run_for(1);
}

static void start(void)
{
	struct cm_service service = { .service = cm_service_of(PORT_SPACE, SERVICE_PORT + 1),
		                      .any_ipv4 = true,
		                      .any_ipv6 = true };

	rig_start();
	managers_open();
	assert_int_equal(cm_listen(&client.cm, &service, &client, &client.listener), 0);
	connections[0] = client_connect();
	connections[1] = NULL;
	managers_settle();
	server.is_asleep = true;
	samples[0] = samples[1] = connections[0]->last_sent;
	samples[1].path.local = samples[0].path.remote;
	samples[1].path.remote = samples[0].path.local;
	samples[1].path.remote.port = SERVICE_PORT + 1;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };

	start();
	while (input.left) {
		if (take_byte(&input) % 2)
			send_mad(&input);
		else
			act(&input);
	}
	managers_close();
	rig_stop();
	return 0;
}
