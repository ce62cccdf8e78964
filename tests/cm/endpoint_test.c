/* Synchronous ids, the endpoint calls and rdma_getaddrinfo(). */
#include <dlfcn.h>
#include <netdb.h>

#include "support/far.h"

static struct rdma_addrinfo *look_up(const char *node, int flags, int space)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = space };
	struct rdma_addrinfo *info;

	assert_int_equal(rdma_getaddrinfo(node, "7471", &hints, &info), 0);
	return info;
}

static struct rdma_cm_id *create_endpoint(int flags)
{
	struct rdma_addrinfo *info = look_up(HOME, flags, RDMA_PS_TCP);
	struct ibv_qp_init_attr init = qp_attributes(IBV_QPT_RC);
	struct rdma_cm_id *id;

	require(rdma_create_ep(&id, info, NULL, &init) == 0);
	rdma_freeaddrinfo(info);
	require(!(flags & RAI_PASSIVE) || rdma_listen(id, 0) == 0);
	return id;
}

static void names_resolve_for_either_end(void **state)
{
	struct rdma_addrinfo numeric = { .ai_flags = RAI_NUMERICHOST };
	struct rdma_addrinfo *info = look_up("::1", 0, RDMA_PS_TCP);

	require(info->ai_family == AF_INET6 && info->ai_qp_type == IBV_QPT_RC);
	expect_address(info->ai_dst_addr, "::1", SERVICE);
	rdma_freeaddrinfo(info);
	info = look_up(NULL, RAI_PASSIVE, RDMA_PS_UDP);
	require(info->ai_qp_type == IBV_QPT_UD && info->ai_port_space == RDMA_PS_UDP);
	expect_address(info->ai_src_addr, "0.0.0.0", SERVICE);
	assert_null(info->ai_dst_addr);
	rdma_freeaddrinfo(info);
	assert_int_equal(rdma_getaddrinfo("no name", "1", &numeric, &info), EAI_NONAME);
	numeric.ai_qp_type = IBV_QPT_UD;
	numeric.ai_port_space = RDMA_PS_TCP;
	assert_int_equal(rdma_getaddrinfo(HOME, "1", &numeric, &info), EAI_SOCKTYPE);
	expect_errno(rdma_getaddrinfo(NULL, NULL, NULL, &info), EINVAL);
}

/* The headers that we are built with have none of these. */
static void the_calls_of_newer_releases_work(void **state)
{
	enum {
		ADDRINFO_RESOLVED = 16,
		USER_EVENT = 18
	};
	int (*start)(struct rdma_cm_id *, const char *, const char *,
	             const struct rdma_addrinfo *) = dlsym(RTLD_DEFAULT, "rdma_resolve_addrinfo");
	int (*query)(struct rdma_cm_id *, struct rdma_addrinfo **) =
		dlsym(RTLD_DEFAULT, "rdma_query_addrinfo");
	int (*write_event)(struct rdma_cm_id *, int, int, uint64_t) =
		dlsym(RTLD_DEFAULT, "rdma_write_cm_event");
	struct rdma_addrinfo *info;

	here.channel = channel_open();
	here.id = id_open(here.channel, RDMA_PS_TCP);
	expect_errno(query(here.id, &info), ENOENT);
	require(start(here.id, HOME, "7471", NULL) == 0);
	expect_on(here.id, (enum rdma_cm_event_type)ADDRINFO_RESOLVED, 0);
	require(query(here.id, &info) == 0);
	expect_address(info->ai_dst_addr, HOME, SERVICE);
	rdma_freeaddrinfo(info);
	expect_errno(write_event(here.id, EVENT(ESTABLISHED), 0, 0), EINVAL);
	require(write_event(here.id, USER_EVENT, 42, 0) == 0);
	expect_on(here.id, (enum rdma_cm_event_type)USER_EVENT, 42);
	step_close();
}

static void *connect_endpoint(void *unused)
{
	struct rdma_cm_id *id = create_endpoint(0);

	require(rdma_connect(id, &(struct rdma_conn_param){ .private_data = "hello",
	                                                    .private_data_len = 6 }) == 0);
	assert_int_equal(id->event->event, EVENT(ESTABLISHED));
	return id;
}

static void *disconnect_endpoint(void *endpoint)
{
	struct rdma_cm_id *id = endpoint;

	require(rdma_disconnect(id) == 0);
	assert_int_equal(id->event->event, EVENT(DISCONNECTED));
	return NULL;
}

static void endpoints_connect_and_part(void **state)
{
	struct rdma_cm_id *listener = create_endpoint(RAI_PASSIVE);
	pthread_t thread = thread_start(connect_endpoint, NULL);
	struct rdma_cm_id *server;

	require(rdma_get_request(listener, &server) == 0);
	require(server->qp && server->send_cq && server->recv_cq_channel && server->pd);
	assert_string_equal(server->event->param.conn.private_data, "hello");
	require(rdma_accept(server, NULL) == 0);

	struct rdma_cm_id *client = thread_finish(thread);

	/* Accepting has acknowledged the request, which was the listener's event. */
	rdma_destroy_ep(listener);
	expect_message_passes(client, server);
	thread = thread_start(disconnect_endpoint, client);
	disconnect_endpoint(server);
	thread_finish(thread);
	rdma_destroy_ep(client);
	rdma_destroy_ep(server);
}

static void a_refused_request_frees_its_listener_when_it_is_destroyed(void **state)
{
	struct rdma_cm_id *listener = create_endpoint(RAI_PASSIVE);
	struct peer far = far_start(NULL);
	struct rdma_cm_id *server;

	far_do(&far, step_connect);
	require(rdma_get_request(listener, &server) == 0);
	require(rdma_reject(server, NULL, 0) == 0);
	far_expect(&far, EVENT(REJECTED), REASON_CONSUMER);
	rdma_destroy_ep(server);
	rdma_destroy_ep(listener);
	close_both_sides(&far);
}

static void answering_a_lookup_frees_its_listener(void **state)
{
	struct rdma_addrinfo *info = look_up(HOME, RAI_PASSIVE, RDMA_PS_UDP);
	struct ibv_qp_init_attr init = qp_attributes(IBV_QPT_UD);
	struct rdma_cm_id *listener;
	struct rdma_cm_id *server;

	require(rdma_create_ep(&listener, info, NULL, &init) == 0 && rdma_listen(listener, 0) == 0);
	here.channel = channel_open();
	here.id = id_open(here.channel, RDMA_PS_UDP);
	resolve(here.id, HOME, SERVICE);
	require(rdma_connect(here.id, NULL) == 0);
	require(rdma_get_request(listener, &server) == 0 && rdma_accept(server, NULL) == 0);
	assert_null(server->event);
	rdma_destroy_ep(listener);
	expect_on(here.id, EVENT(ESTABLISHED), 0);
	rdma_destroy_ep(server);
	rdma_freeaddrinfo(info);
	step_close();
}

static void a_synchronous_call_returns_its_events_error(void **state)
{
	struct rdma_cm_id *id = create_endpoint(0);

	expect_errno(rdma_connect(id, NULL), ECONNREFUSED);
	assert_int_equal(id->event->status, REASON_NO_LISTENER);
	rdma_destroy_ep(id);
	id = id_open(NULL, RDMA_PS_TCP);
	expect_errno(rdma_resolve_addr(id, NULL, address_of("192.0.2.1", 1), 1), EHOSTUNREACH);
	id_close(id);
}

static void *await_request(void *listener)
{
	struct rdma_cm_id *id;

	expect_errno(rdma_get_request(listener, &id), ENODEV);
	return NULL;
}

static void removal_wakes_a_synchronous_call(void **state)
{
	struct rdma_cm_id *listener = create_endpoint(RAI_PASSIVE);
	pthread_t thread = thread_start(await_request, listener);

	let_settle();
	inject("device-remove");
	thread_finish(thread);
	rdma_destroy_ep(listener);
}

static void a_failed_endpoint_leaves_nothing_behind(void **state)
{
	static const char *const verbs[] = {
		"rdma_create_id", "rdma_resolve_addr",       "rdma_resolve_route",
		"rdma_create_qp", "ibv_create_comp_channel", "ibv_create_cq",
		"ibv_create_qp",  "ibv_modify_qp",
	};
	struct rdma_addrinfo *info = look_up(HOME, 0, RDMA_PS_TCP);
	struct rdma_cm_id *id;

	rdma_destroy_ep(create_endpoint(0));

	unsigned descriptors = count_descriptors();

	for (size_t i = 0; i < COUNT_OF(verbs); i++) {
		struct ibv_qp_init_attr init = qp_attributes(IBV_QPT_RC);

		inject("verb-fail,verb=%s,errno=ENOBUFS", verbs[i]);
		expect_errno(rdma_create_ep(&id, info, NULL, &init), ENOBUFS);
		assert_int_equal(count_descriptors(), descriptors);
	}
	rdma_freeaddrinfo(info);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_resolve_for_either_end),
		cmocka_unit_test(the_calls_of_newer_releases_work),
		cmocka_unit_test(endpoints_connect_and_part),
		cmocka_unit_test(a_refused_request_frees_its_listener_when_it_is_destroyed),
		cmocka_unit_test(answering_a_lookup_frees_its_listener),
		cmocka_unit_test(a_synchronous_call_returns_its_events_error),
		cmocka_unit_test(removal_wakes_a_synchronous_call),
		cmocka_unit_test(a_failed_endpoint_leaves_nothing_behind),
	};

	return run_tests_apart(argc, argv, tests);
}
