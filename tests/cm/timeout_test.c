/* A slow peer never times out, however long it takes. A peer that never answers does. */
#include "support/far.h"

enum {
	RETRY_MS = 268, /* with the time scale below */
	ALL_RETRIES_MS = 16 * RETRY_MS,
};

#define TIME_SCALE "0.0625"

/* They wait side by side, so that the test waits once. */
static void only_a_silent_peer_times_out(void **state)
{
	configure("SHADOWNIC_TIME_SCALE", TIME_SCALE);

	struct peer stopped = far_start_listening(NULL);
	struct ends unread_request = ends_prepare(HOME, HOME);
	struct ends unread_reply = ends_prepare(HOME, HOME);
	struct ends silent = ends_prepare(HOME, HOME);

	peer_stop(&stopped);
	step_connect();
	give_qp(unread_request.client);
	require(rdma_connect(unread_request.client, NULL) == 0);
	give_qp(unread_reply.client);
	require(rdma_connect(unread_reply.client, NULL) == 0);
	unread_reply.server = take_request(unread_reply.listener->channel);
	give_qp(unread_reply.server);
	require(rdma_accept(unread_reply.server, NULL) == 0);

	uint64_t start_ns = now_ns();

	inject("cm-timeout");
	give_qp(silent.client);
	require(rdma_connect(silent.client, NULL) == 0);
	expect_on(silent.client, EVENT(UNREACHABLE), -ETIMEDOUT);
	expect_ms_since(start_ns, ALL_RETRIES_MS - 100);
	sleep_ms(600);

	peer_continue(&stopped);
	far_do(&stopped, step_take_request);
	far_do(&stopped, step_accept);
	expect_on(here.id, EVENT(ESTABLISHED), 0);
	far_expect(&stopped, EVENT(ESTABLISHED), 0);
	unread_request.server = take_request(unread_request.listener->channel);
	ends_establish(&unread_request);
	expect_on(unread_reply.client, EVENT(ESTABLISHED), 0);
	expect_on(unread_reply.server, EVENT(ESTABLISHED), 0);
	ends_close(unread_request);
	ends_close(unread_reply);
	ends_close(silent);
	close_both_sides(&stopped);
}

/* The third request is dropped, so only its repeat can bring it. */
static void a_request_past_the_backlog_waits_for_its_retry(void **state)
{
	configure("SHADOWNIC_TIME_SCALE", TIME_SCALE);

	struct rdma_event_channel *listening = channel_open();
	struct rdma_event_channel *connecting = channel_open();
	struct rdma_cm_id *listener = id_open(listening, RDMA_PS_TCP);
	struct rdma_cm_id *clients[3];

	require(rdma_bind_addr(listener, address_of(HOME, SERVICE)) == 0);
	require(rdma_listen(listener, 2) == 0);
	for (size_t i = 0; i < COUNT_OF(clients); i++) {
		clients[i] = route_to(connecting, HOME, SERVICE);
		give_qp(clients[i]);
	}

	uint64_t start_ns = now_ns();

	for (size_t i = 0; i < COUNT_OF(clients); i++)
		require(rdma_connect(clients[i], NULL) == 0);
	sleep_ms(RETRY_MS / 2);
	for (size_t i = 0; i < COUNT_OF(clients); i++) {
		struct rdma_cm_id *server = take_request(listening);

		assert_int_equal(rdma_get_dst_port(server), rdma_get_src_port(clients[i]));
		id_close(server);
		expect_on(clients[i], EVENT(REJECTED), REASON_CONSUMER);
		id_close(clients[i]);
	}
	expect_ms_since(start_ns, RETRY_MS);
	id_close(listener);
	rdma_destroy_event_channel(listening);
	rdma_destroy_event_channel(connecting);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_request_past_the_backlog_waits_for_its_retry),
		cmocka_unit_test(only_a_silent_peer_times_out),
	};

	return run_tests_apart(argc, argv, tests);
}
