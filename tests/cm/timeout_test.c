/* A slow peer never times out, however long it takes. A peer that never answers does. */
#include "support/far.h"

enum {
	ALL_RETRIES_MS = 16 * 269
};

/* They wait side by side, so that the test waits once. */
static void only_a_silent_peer_times_out(void **state)
{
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

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_a_silent_peer_times_out),
	};

	return run_tests_apart(argc, argv, tests);
}
