/* --strict: what Linux's rdma_cm refuses, and the default mode lets pass. */
#include "support/side.h"

static struct rdma_event_channel *open_strict(void)
{
	configure("SHADOWNIC_STRICT", "1");
	return channel_open();
}

static void close_with_channel(struct rdma_cm_id *id)
{
	struct rdma_event_channel *channel = id->channel;

	id_close(id);
	rdma_destroy_event_channel(channel);
}

/* By default the request would be repeated for 255 ms, and so find the listener. */
static void a_connect_before_the_listen_is_rejected(void **state)
{
	struct rdma_cm_id *client = connect_to(open_strict(), HOME, SERVICE);

	sleep_ms(100);

	struct rdma_cm_id *listener = listen_at(channel_open(), HOME, SERVICE);

	expect_on(client, EVENT(REJECTED), REASON_NO_LISTENER);
	close_with_channel(listener);
	close_with_channel(client);
}

/* The test's network has only lo, and without --listen the device sends nothing outside it. */
static void an_address_with_no_route_fails_the_call_itself(void **state)
{
	struct rdma_cm_id *id = id_open(open_strict(), RDMA_PS_TCP);

	expect_errno(rdma_resolve_addr(id, NULL, address_of("192.0.2.77", SERVICE), 1),
	             ENETUNREACH);
	expect_no_cm_event(id->channel);
	close_with_channel(id);
}

static void lookups_time_out_while_the_port_is_down(void **state)
{
	struct rdma_cm_id *id = id_open(open_strict(), RDMA_PS_TCP);

	inject("port-down,name=first");
	require(rdma_resolve_addr(id, NULL, address_of(HOME, SERVICE), 1) == 0);
	expect_on(id, EVENT(ADDR_ERROR), -ETIMEDOUT);
	heal("first");
	require(rdma_resolve_addr(id, NULL, address_of(HOME, SERVICE), 1) == 0);
	expect_on(id, EVENT(ADDR_RESOLVED), 0);
	inject("port-down,name=second");
	require(rdma_resolve_route(id, 1) == 0);
	expect_on(id, EVENT(ROUTE_ERROR), -ETIMEDOUT);
	heal("second");
	require(rdma_resolve_route(id, 1) == 0);
	expect_on(id, EVENT(ROUTE_RESOLVED), 0);
	close_with_channel(id);
}

static void a_change_of_address_raises_no_cm_event(void **state)
{
	struct rdma_cm_id *listener = listen_at(open_strict(), HOME, SERVICE);

	inject("gid-change");
	expect_event(listener->verbs, IBV_EVENT_GID_CHANGE, NULL);
	let_settle();
	expect_no_cm_event(listener->channel);
	close_with_channel(listener);
}

static void a_port_below_1024_needs_a_privilege(void **state)
{
	struct rdma_cm_id *id = id_open(open_strict(), RDMA_PS_TCP);

	expect_errno(rdma_bind_addr(id, address_of(HOME, 1023)), EACCES);
	require(rdma_bind_addr(id, address_of(HOME, 1024)) == 0);
	close_with_channel(id);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_connect_before_the_listen_is_rejected),
		cmocka_unit_test(an_address_with_no_route_fails_the_call_itself),
		cmocka_unit_test(lookups_time_out_while_the_port_is_down),
		cmocka_unit_test(a_change_of_address_raises_no_cm_event),
		cmocka_unit_test(a_port_below_1024_needs_a_privilege),
	};

	return run_tests_apart(argc, argv, tests);
}
