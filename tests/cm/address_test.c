/* Binding, the fabric's ports, and resolving addresses. */
#include <rdma/rsocket.h>
#include <stdio.h>
#include <unistd.h>

#include "support/far.h"

#define NOWHERE "192.0.2.1" /* reserved for documentation, and so on no interface */

static void expect_bind(const char *text, enum rdma_port_space space, int error)
{
	struct rdma_cm_id *id = id_open(NULL, space);

	if (error)
		expect_errno(rdma_bind_addr(id, address_of(text, SERVICE)), error);
	else
		assert_int_equal(rdma_bind_addr(id, address_of(text, SERVICE)), 0);
	id_close(id);
}

static void expect_rivals_of_home_refused(void)
{
	expect_bind(HOME, RDMA_PS_TCP, EADDRINUSE);
	expect_bind("0.0.0.0", RDMA_PS_TCP, EADDRNOTAVAIL);
	expect_bind("::", RDMA_PS_TCP, EADDRNOTAVAIL);
	expect_bind("::1", RDMA_PS_TCP, 0);
	expect_bind("127.0.0.9", RDMA_PS_TCP, 0);
	expect_bind(HOME, RDMA_PS_UDP, 0);
}

static void a_port_is_bound_once_on_the_fabric(void **state)
{
	struct peer far = far_start(NULL);

	step_listen();
	for (int round = 0; round < 2; round++) {
		expect_rivals_of_home_refused();
		far_do(&far, expect_rivals_of_home_refused);
	}
	step_close();
	far_do(&far, step_listen);
	close_both_sides(&far);
}

static void a_dead_process_frees_its_ports(void **state)
{
	struct peer far = far_start_listening(NULL);

	expect_bind(HOME, RDMA_PS_TCP, EADDRINUSE);
	peer_kill(&far);
	step_listen();
	far = far_start(NULL);
	accept_from_far(&far);
	close_both_sides(&far);
}

static struct rdma_cm_id *bind_shared(const char *text)
{
	struct rdma_cm_id *id = id_open(here.channel, RDMA_PS_TCP);

	set_flag(id, RDMA_OPTION_ID_REUSEADDR, 1);
	require(rdma_bind_addr(id, address_of(text, SERVICE)) == 0);
	return id;
}

static void step_share_home(void)
{
	here.id = bind_shared(HOME);
}

static void expect_home_taken(void)
{
	expect_bind(HOME, RDMA_PS_TCP, EADDRINUSE);
}

static void expect_home_under_a_wildcard(void)
{
	expect_bind(HOME, RDMA_PS_TCP, EADDRNOTAVAIL);
}

static void expect_home_free(void)
{
	expect_bind(HOME, RDMA_PS_TCP, 0);
}

static void a_shared_port_cannot_listen_until_it_is_alone(void **state)
{
	struct peer far = far_start(NULL);
	struct rdma_cm_id *twin = bind_shared(HOME);

	step_share_home();
	expect_home_taken();
	expect_errno(rdma_listen(here.id, 1), EADDRINUSE);
	id_close(twin);
	far_do(&far, step_share_home);
	expect_errno(rdma_listen(here.id, 1), EADDRINUSE);
	far_do(&far, step_close);
	assert_int_equal(rdma_listen(here.id, 1), 0);
	close_both_sides(&far);
}

static void a_port_can_be_shared_after_it_is_bound(void **state)
{
	struct peer far = far_start(NULL);
	struct rdma_cm_id *first = id_open(NULL, RDMA_PS_TCP);

	require(rdma_bind_addr(first, address_of(HOME, SERVICE)) == 0);
	set_flag(first, RDMA_OPTION_ID_REUSEADDR, 1);
	step_share_home();
	far_do(&far, step_share_home);
	expect_errno(rdma_listen(first, 1), EADDRINUSE);
	id_close(first);
	close_both_sides(&far);
}

static void ipv6_only_after_the_bind_frees_the_ipv4_port(void **state)
{
	struct peer far = far_start(NULL);

	here.id = id_open(NULL, RDMA_PS_TCP);
	require(rdma_bind_addr(here.id, address_of("::", SERVICE)) == 0);
	far_do(&far, expect_home_under_a_wildcard);
	set_flag(here.id, RDMA_OPTION_ID_AFONLY, 1);
	require(rdma_listen(here.id, 1) == 0);
	expect_home_free();
	far_do(&far, expect_home_free);
	close_both_sides(&far);
}

struct attempt {
	char address[16];
	uint16_t port;
	bool shares;
	int error;
};

static void attempt_a_bind(struct peer *parent)
{
	struct rdma_cm_id *id = id_open(NULL, RDMA_PS_TCP);
	struct attempt attempt;

	peer_read(parent, &attempt, sizeof(attempt));
	set_flag(id, RDMA_OPTION_ID_REUSEADDR, attempt.shares);
	assert_int_equal(rdma_bind_addr(id, address_of(attempt.address, attempt.port)) ? errno : 0,
	                 attempt.error);
	id_close(id);
}

static void expect_of_another_process(struct attempt attempt)
{
	struct peer peer = peer_start(attempt_a_bind, NULL);

	peer_write(&peer, &attempt, sizeof(attempt));
	peer_finish(&peer);
}

static void an_ephemeral_port_clashes_as_a_chosen_one_does(void **state)
{
	struct rdma_cm_id *ids[] = { listen_at(NULL, HOME, 0), listen_at(NULL, "::", 0),
		                     id_open(NULL, RDMA_PS_TCP), id_open(NULL, RDMA_PS_TCP) };

	require(rdma_resolve_addr(ids[2], NULL, address_of(HOME, SERVICE), 1000) == 0);
	set_flag(ids[3], RDMA_OPTION_ID_REUSEADDR, 1);
	require(rdma_bind_addr(ids[3], address_of(HOME, 0)) == 0);
	expect_of_another_process((struct attempt){ HOME, port_of(ids[0]), false, EADDRINUSE });
	expect_of_another_process((struct attempt){ "127.0.0.9", port_of(ids[0]), false, 0 });
	expect_of_another_process((struct attempt){ HOME, port_of(ids[1]), false, EADDRNOTAVAIL });
	expect_of_another_process((struct attempt){ HOME, port_of(ids[2]), false, EADDRINUSE });
	expect_of_another_process((struct attempt){ HOME, port_of(ids[3]), true, 0 });
	for (size_t i = 0; i < COUNT_OF(ids); i++)
		id_close(ids[i]);
}

static void a_second_listen_and_a_route_with_no_time_are_refused(void **state)
{
	step_listen();
	expect_errno(rdma_listen(here.listener, 1), EINVAL);
	here.id = id_open(NULL, RDMA_PS_TCP);
	require(rdma_resolve_addr(here.id, NULL, address_of(HOME, SERVICE), 1000) == 0);
	expect_errno(rdma_resolve_route(here.id, 0), EINVAL);
	assert_int_equal(rdma_resolve_route(here.id, 1), 0);
	step_close();
}

static void a_wildcard_that_goes_leaves_only_what_shared_it(void **state)
{
	struct peer far = far_start(NULL);
	struct rdma_cm_id *wildcard = bind_shared("0.0.0.0");

	here.id = bind_shared("127.0.0.9");
	expect_home_under_a_wildcard();
	far_do(&far, expect_home_under_a_wildcard);
	id_close(wildcard);
	far_do(&far, expect_home_free);
	step_destroy_id();
	wildcard = bind_shared("0.0.0.0");
	step_share_home();
	id_close(wildcard);
	far_do(&far, expect_home_taken);
	close_both_sides(&far);
}

static void ephemeral_ports_differ(void **state)
{
	struct rdma_event_channel *channel = channel_open();
	struct rdma_cm_id *bound = listen_at(channel, HOME, 0);
	struct rdma_cm_id *unbound = id_open(channel, RDMA_PS_TCP);
	struct rdma_cm_id *client = route_to(channel, HOME, SERVICE);

	assert_int_equal(rdma_listen(unbound, 0), 0);
	expect_address(rdma_get_local_addr(unbound), "0.0.0.0", port_of(unbound));
	assert_null(unbound->verbs);
	assert_non_null(bound->verbs);
	assert_in_range(port_of(bound), 32768, 60999);
	assert_in_range(port_of(client), 32768, 60999);
	assert_in_range(port_of(unbound), 32768, 60999);
	require(port_of(bound) != port_of(unbound) && port_of(bound) != port_of(client) &&
	        port_of(client) != port_of(unbound));
	id_close(client);
	id_close(unbound);
	id_close(bound);
	rdma_destroy_event_channel(channel);
}

static void both_ends_see_the_addresses(void **state)
{
	static const struct {
		const char *listens, *connects, *server_sees, *device;
	} rows[] = {
		{ HOME, HOME, HOME, "shadow0" },
		{ "::1", "::1", "::1", "shadow0" },
		{ "0.0.0.0", HOME, HOME, "shadow0" },
		{ "0.0.0.0", "127.0.0.2", "127.0.0.2", "shadow1" },
		{ "0.0.0.0", "127.0.0.9", "127.0.0.9", "shadow0" },
		{ "127.0.0.9", "127.0.0.9", "127.0.0.9", "shadow0" },
		{ "::", "::1", "::1", "shadow0" },
		{ "::", HOME, HOME, "shadow0" },
	};

	configure("SHADOWNIC_DEVICES", "2");
	for (size_t i = 0; i < COUNT_OF(rows); i++) {
		struct ends ends = ends_prepare(rows[i].listens, rows[i].connects);
		uint16_t service = port_of(ends.listener);

		ends_establish(&ends);
		expect_address(rdma_get_peer_addr(ends.client), rows[i].connects, service);
		expect_address(rdma_get_local_addr(ends.server), rows[i].server_sees, service);
		expect_address(rdma_get_peer_addr(ends.server), rows[i].server_sees,
		               port_of(ends.client));
		assert_string_equal(ends.server->verbs->device->name, rows[i].device);
		assert_int_equal(ends.server->port_num, PORT);
		expect_message_passes(ends.client, ends.server);
		ends_close(ends);
	}
}

static void a_source_address_picks_the_device(void **state)
{
	configure("SHADOWNIC_DEVICES", "2");

	struct ends ends = { .listener = listen_at(channel_open(), HOME, SERVICE),
		             .client = id_open(channel_open(), RDMA_PS_TCP) };

	require(rdma_bind_addr(ends.client, address_of("127.0.0.2", 0)) == 0);
	resolve(ends.client, HOME, SERVICE);
	ends_establish(&ends);
	assert_string_equal(ends.client->verbs->device->name, "shadow1");
	expect_address(rdma_get_peer_addr(ends.server), "127.0.0.2", port_of(ends.client));
	expect_message_passes(ends.server, ends.client);
	ends_close(ends);
}

static void expect_no_listener(const char *text, uint16_t port)
{
	struct rdma_cm_id *id = connect_to(here.channel, text, port);

	expect_on(id, EVENT(REJECTED), REASON_NO_LISTENER);
	expect_state(id->qp, IBV_QPS_ERR);
	id_close(id);
}

static void step_listen_on_ipv6_only(void)
{
	here.channel = channel_open();
	here.listener = id_open(here.channel, RDMA_PS_TCP);
	set_flag(here.listener, RDMA_OPTION_ID_AFONLY, 1);
	require(rdma_bind_addr(here.listener, address_of("::", SERVICE)) == 0);
	require(rdma_listen(here.listener, 1) == 0);
}

static void step_give_up_ipv4_after_binding(void)
{
	here.channel = channel_open();
	here.listener = id_open(here.channel, RDMA_PS_TCP);
	require(rdma_bind_addr(here.listener, address_of("::", SERVICE)) == 0);
	set_flag(here.listener, RDMA_OPTION_ID_AFONLY, 1);
	require(rdma_listen(here.listener, 1) == 0);
}

static void no_listener_is_a_rejection_with_reason_8(void **state)
{
	struct peer far = far_start_listening(NULL);

	here.channel = channel_open();
	expect_no_listener(HOME, SERVICE + 1);
	expect_no_listener("127.0.0.9", SERVICE);
	expect_no_listener("::1", SERVICE);
	far_do(&far, step_close);
	expect_no_listener(HOME, SERVICE);
	far_do(&far, step_give_up_ipv4_after_binding);
	expect_no_listener(HOME, SERVICE);
	far_do(&far, step_close);
	far_do(&far, step_listen_on_ipv6_only);
	expect_no_listener(HOME, SERVICE);
	expect_bind("0.0.0.0", RDMA_PS_TCP, 0);
	close_both_sides(&far);
}

static void a_listener_may_come_a_moment_after_its_client(void **state)
{
	struct ends ends = { .listener = id_open(channel_open(), RDMA_PS_TCP),
		             .client = route_to(channel_open(), HOME, SERVICE) };

	require(rdma_bind_addr(ends.listener, address_of("0.0.0.49", SERVICE)) == 0);
	give_qp(ends.client);
	require(rdma_connect(ends.client, NULL) == 0);
	require(rdma_listen(ends.listener, 1) == 0);
	ends.server = take_request(ends.listener->channel);
	ends_establish(&ends);
	ends_close(ends);
}

static void an_address_out_of_reach_is_an_error_with_a_hint(void **state)
{
	char line[256];

	configure("SHADOWNIC_LOG", "hint.log");
	here.channel = channel_open();
	here.id = id_open(here.channel, RDMA_PS_TCP);
	expect_errno(rdma_bind_addr(here.id, address_of(NOWHERE, 0)), EADDRNOTAVAIL);
	require(rdma_resolve_addr(here.id, NULL, address_of(NOWHERE, SERVICE), 1000) == 0);
	expect_on(here.id, EVENT(ADDR_ERROR), -EHOSTUNREACH);
	expect_address(rdma_get_peer_addr(here.id), NOWHERE, SERVICE);
	resolve(here.id, HOME, SERVICE);
	step_close();

	FILE *log = fopen("hint.log", "r");

	require(log && fgets(line, sizeof(line), log));
	require(strstr(line, NOWHERE) && strstr(line, "--listen"));
	fclose(log);
}

static void calls_out_of_order_are_refused(void **state)
{
	struct sockaddr_storage infiniband = { .ss_family = AF_IB };
	struct sockaddr no_family = { 0 };
	struct rdma_cm_id *id;

	here.channel = channel_open();
	expect_errno(rdma_create_id(here.channel, &id, NULL, 0x999), EINVAL);
	here.id = id = id_open(here.channel, RDMA_PS_TCP);
	expect_errno(rdma_bind_addr(id, (struct sockaddr *)&infiniband), EAFNOSUPPORT);
	expect_errno(rdma_bind_addr(id, &no_family), EINVAL);
	expect_errno(rdma_resolve_addr(id, &no_family, address_of(HOME, 1), 1), EINVAL);
	expect_errno(rdma_leave_multicast(id, &no_family), EINVAL);
	expect_errno(rdma_connect(id, NULL), EINVAL);
	expect_errno(rdma_reject(id, NULL, 0), EINVAL);
	expect_errno(rdma_disconnect(id), EINVAL);
	expect_errno(rdma_resolve_addr(id, address_of("::1", 0), address_of(HOME, 1), 1), EINVAL);
	resolve(id, HOME, SERVICE);
	expect_errno(rdma_bind_addr(id, address_of(HOME, 0)), EINVAL);
	expect_errno(rdma_listen(id, 1), EINVAL);
	expect_errno(rdma_resolve_route(id, 1), EINVAL);
	expect_errno(rdma_accept(id, &(struct rdma_conn_param){ 0 }), EINVAL);
	expect_errno(rdma_establish(id), EINVAL);
	expect_errno(rdma_connect(id, NULL), EINVAL);
	expect_no_cm_event(here.channel);
	step_close();
}

static void ids_share_the_contexts_of_the_device_list(void **state)
{
	int count;

	configure("SHADOWNIC_DEVICES", "2");

	struct ibv_context **contexts = rdma_get_devices(&count);

	require(contexts && count == 2 && !contexts[2]);
	step_listen();
	assert_ptr_equal(here.listener->verbs, contexts[0]);
	rdma_free_devices(contexts);
	step_close();
}

static void rsockets_fail_cleanly(void **state)
{
	expect_errno(rsocket(AF_INET, SOCK_STREAM, 0), EOPNOTSUPP);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_port_is_bound_once_on_the_fabric),
		cmocka_unit_test(a_dead_process_frees_its_ports),
		cmocka_unit_test(a_shared_port_cannot_listen_until_it_is_alone),
		cmocka_unit_test(a_port_can_be_shared_after_it_is_bound),
		cmocka_unit_test(ipv6_only_after_the_bind_frees_the_ipv4_port),
		cmocka_unit_test(an_ephemeral_port_clashes_as_a_chosen_one_does),
		cmocka_unit_test(a_second_listen_and_a_route_with_no_time_are_refused),
		cmocka_unit_test(a_wildcard_that_goes_leaves_only_what_shared_it),
		cmocka_unit_test(ephemeral_ports_differ),
		cmocka_unit_test(both_ends_see_the_addresses),
		cmocka_unit_test(a_source_address_picks_the_device),
		cmocka_unit_test(no_listener_is_a_rejection_with_reason_8),
		cmocka_unit_test(a_listener_may_come_a_moment_after_its_client),
		cmocka_unit_test(an_address_out_of_reach_is_an_error_with_a_hint),
		cmocka_unit_test(calls_out_of_order_are_refused),
		cmocka_unit_test(ids_share_the_contexts_of_the_device_list),
		cmocka_unit_test(rsockets_fail_cleanly),
	};

	return run_tests_apart(argc, argv, tests);
}
