/* The connection manager's exchanges, with messages that are lost, late and repeated. */
#include "support/manager.h"

#define TIMEOUT_NS (UINT64_C(4096) << 20)

static unsigned packets_sent;
static unsigned lost_packet;

static unsigned lose_one(struct sim_net *network, unsigned from, struct packet *packet)
{
	assert_int_equal(packet->source_qpn, GSI_QPN);
	assert_int_equal(packet->dest_qpn, GSI_QPN);
	assert_int_equal(packet->key, GSI_QKEY);
	return ++packets_sent != lost_packet;
}

static unsigned repeat_all(struct sim_net *network, unsigned from, struct packet *packet)
{
	return 2;
}

static unsigned lose_all(struct sim_net *network, unsigned from, struct packet *packet)
{
	packets_sent++;
	return 0;
}

/* Each step has time for one retry. */
static void connect_and_disconnect(void)
{
	struct cm_connection *connection = client_connect();

	managers_run_for(TIMEOUT_NS + NS_PER_MS);
	server_accept();
	managers_run_for(TIMEOUT_NS + NS_PER_MS);
	assert_int_equal(cm_establish(connection), 0);
	managers_run_for(TIMEOUT_NS + NS_PER_MS);
	cm_disconnect(connection);
	managers_run_for(TIMEOUT_NS + NS_PER_MS);
	cm_disconnect(server.request);
	managers_run_for(6 * TIMEOUT_NS);
	expect_heard(client, "reply disconnected timewait-exit");
	expect_heard(server, "request established disconnected timewait-exit");
}

TEST(a_connection_takes_five_messages)
{
	managers_open();
	net.filter = lose_one;
	cm_disconnect(connect_fully());
	managers_settle();
	cm_disconnect(server.request);
	managers_run_for(10 * NS_PER_S);
	assert_int_equal(packets_sent, 5);
	managers_close();
}

TEST(any_one_message_may_be_lost)
{
	managers_open();
	net.filter = lose_one;
	do {
		packets_sent = 0;
		lost_packet++;
		connect_and_disconnect();
	} while (lost_packet < packets_sent);
	managers_close();
}

TEST(every_message_may_come_twice)
{
	managers_open();
	net.filter = repeat_all;
	connect_and_disconnect();
	managers_close();
}

TEST(a_lost_rejection_is_repeated_after_its_id_has_gone)
{
	managers_open();
	net.filter = lose_one;
	lost_packet = 2;
	client_connect();
	managers_settle();
	cm_abandon(server.request);
	managers_run_for(2 * TIMEOUT_NS);
	expect_heard(client, "rejected:28");
	expect_heard(server, "request");
	managers_close();
}

TEST(a_request_is_sent_16_times_and_then_taken_back)
{
	managers_open();
	net.filter = lose_all;
	client_connect();
	managers_run_for(16 * TIMEOUT_NS - NS_PER_MS);
	expect_heard(client, "");
	assert_int_equal(packets_sent, 16);
	managers_run_for(2 * NS_PER_MS);
	expect_heard(client, "unreachable");
	assert_int_equal(packets_sent, 17);
	managers_close();
}

TEST(a_server_that_is_slow_to_accept_keeps_its_client_waiting)
{
	managers_open();
	client_connect();
	managers_run_for(40 * TIMEOUT_NS);
	server_accept();
	managers_run_for(40 * TIMEOUT_NS);
	expect_heard(client, "reply");
	expect_heard(server, "request");
	managers_close();
}

TEST(a_message_that_its_peer_has_yet_to_read_costs_no_retry)
{
	managers_open();
	net.filter = lose_one;
	net.delay_ns = 40 * TIMEOUT_NS;
	client_connect();
	managers_run_for(39 * TIMEOUT_NS);
	assert_int_equal(packets_sent, 1);
	expect_heard(client, "");
	managers_close();
}

TEST(a_request_waits_a_quarter_of_a_second_for_a_listener)
{
	managers_open();
	cm_unlisten(server.listener);
	server.listener = NULL;
	client_connect();
	managers_run_for(250 * NS_PER_MS);
	expect_heard(client, "");
	managers_run_for(20 * NS_PER_MS);
	expect_heard(client, "rejected:8");
	managers_close();
}

TEST(a_request_whose_listener_is_killed_is_rejected_well_before_its_timeout)
{
	managers_open();
	client_connect();
	managers_settle();
	sim_net_kill(&net, 1);
	managers_run_for(TIMEOUT_NS / 4);
	expect_heard(client, "rejected:8");
	managers_close();
}

TEST(crossing_disconnects_end_once_at_each_end)
{
	managers_open();
	cm_disconnect(connect_fully());
	cm_disconnect(server.request);
	managers_settle();
	expect_heard(client, "disconnected");
	expect_heard(server, "disconnected");
	managers_close();
}

TEST(only_an_end_that_has_disconnected_leaves_timewait)
{
	managers_open();
	cm_disconnect(connect_fully());
	managers_run_for(17 * TIMEOUT_NS);
	expect_heard(client, "disconnected timewait-exit");
	expect_heard(server, "disconnected");
	managers_close();
}

TEST(a_rejection_that_answers_a_disconnect_is_reported_as_one)
{
	managers_open();

	struct cm_connection *connection = client_connect();

	managers_settle();
	server_accept();
	managers_settle();
	assert_int_equal(cm_establish(connection), 0);
	cm_disconnect(connection);
	assert_int_equal(
		cm_reject(server.request, CM_REASON_CONSUMER, &(struct cm_conn_param){ 0 }), 0);
	managers_run_for(60 * NS_PER_S);
	expect_heard(client, "reply rejected:28");
	managers_close();
}

TEST(a_peer_that_ends_disconnects)
{
	managers_open();
	connect_fully();
	sim_net_kill(&net, 1);
	managers_settle();
	expect_heard(client, "disconnected");
	managers_run_for(60 * NS_PER_S);
	expect_heard(client, "");
	managers_close();
}

TEST(messages_wait_their_turn_while_the_gsi_queue_is_full)
{
	managers_open();

	const struct fault_rule *loss = host_inject(local, "gsi-lost");

	for (int i = 0; i < 3 * AGENT_SENDS; i++)
		client_connect();
	managers_settle();
	faults_remove(local->device->faults, loss);
	managers_settle();
	assert_int_equal(server.cm.connection_count, 3 * AGENT_SENDS);
	assert_int_equal(server.request->remote_id % COMM_ID_SERIALS, 3 * AGENT_SENDS);
	managers_close();
}
