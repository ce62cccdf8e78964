/* Faults of connection set-up, as both ends see them. */
#include <netdb.h>
#include <unistd.h>

#include "support/far.h"

static struct peer start_hurried(const char *variable)
{
	configure("SHADOWNIC_TIME_SCALE", "0.001");
	return far_start_listening(variable);
}

/* The server has heard nothing of it, and the next attempt works. */
static void expect_attempt_to_end(struct peer *far, enum rdma_cm_event_type type, int status)
{
	step_connect();
	expect_on(here.id, type, status);
	far_do(far, step_expect_nothing);
}

static void cm_reject_refuses_attempts_that_leave(void **state)
{
	struct peer far = far_start_listening(NULL);

	inject("cm-reject,after=1,times=2");
	connect_to_far(&far);
	step_destroy_id();
	far_expect(&far, EVENT(DISCONNECTED), 0);
	expect_attempt_to_end(&far, EVENT(REJECTED), REASON_CONSUMER);
	expect_attempt_to_end(&far, EVENT(REJECTED), REASON_CONSUMER);
	connect_to_far(&far);
	close_both_sides(&far);
}

static void cm_reject_refuses_attempts_that_arrive(void **state)
{
	struct peer far = far_start_listening("SHADOWNIC_FAULT=cm-reject,dir=rx");

	inject("cm-reject,dir=rx,optional=yes");
	expect_attempt_to_end(&far, EVENT(REJECTED), REASON_CONSUMER);
	connect_to_far(&far);
	require(!has_fired("cm-reject"));
	close_both_sides(&far);
}

static void an_attempt_within_a_process_counts_once_in_either_direction(void **state)
{
	static const char *const rules[] = { "cm-reject,after=1", "cm-reject,dir=tx,after=1",
		                             "cm-reject,dir=rx,after=1" };

	for (size_t i = 0; i < COUNT_OF(rules); i++) {
		inject("%s", rules[i]);
		ends_close(ends_open());

		struct ends ends = ends_prepare(HOME, HOME);

		give_qp(ends.client);
		require(rdma_connect(ends.client, NULL) == 0);
		expect_on(ends.client, EVENT(REJECTED), REASON_CONSUMER);
		ends_close(ends);
	}
}

static void cm_timeout_leaves_an_attempt_unanswered(void **state)
{
	struct peer far = start_hurried(NULL);

	inject("cm-timeout");
	expect_attempt_to_end(&far, EVENT(UNREACHABLE), -ETIMEDOUT);
	connect_to_far(&far);
	close_both_sides(&far);
}

static void cm_timeout_at_the_server_ignores_the_repeats_too(void **state)
{
	struct peer far = start_hurried("SHADOWNIC_FAULT=cm-timeout");

	step_connect();
	sleep_ms(600);
	step_expect_nothing();
	far_do(&far, step_expect_nothing);
	connect_to_far(&far);
	close_both_sides(&far);
}

static void a_lost_gsi_qp_makes_a_connect_unreachable(void **state)
{
	struct peer far = start_hurried(NULL);

	inject("gsi-lost");
	expect_attempt_to_end(&far, EVENT(UNREACHABLE), -ETIMEDOUT);
	/* Its message is still with the device, until the last channel closes. */
	step_destroy_id();
	step_connect();
	step_close();
	heal("gsi-lost");
	connect_to_far(&far);
	close_both_sides(&far);
}

static void gsi_lost_counts_mads_and_spares_traffic(void **state)
{
	configure("SHADOWNIC_TIME_SCALE", "0.001");
	inject("gsi-lost,after=3");

	struct ends ends = ends_prepare(HOME, HOME);

	give_qp(ends.client);
	require(rdma_connect(ends.client, NULL) == 0);
	ends.server = take_request(ends.listener->channel);
	/* A slow listener in the same process draws no second request, which would be counted. */
	usleep(20000);
	ends_establish(&ends);
	expect_message_passes(ends.client, ends.server);
	require(!has_fired("gsi-lost"));
	require(rdma_disconnect(ends.client) == 0);
	expect_on(ends.client, EVENT(DISCONNECTED), -ETIMEDOUT);
	expect_no_cm_event(ends.server->channel);
	require(has_fired("gsi-lost"));
	ends_close(ends);
}

static void a_gsi_qp_that_comes_back_sends_what_it_held(void **state)
{
	struct peer far = far_start_listening(NULL);

	inject("gsi-lost");
	step_connect();
	far_do(&far, step_expect_nothing);
	heal("gsi-lost");
	far_do(&far, step_take_request);
	far_do(&far, step_accept);
	expect_on(here.id, EVENT(ESTABLISHED), 0);
	close_both_sides(&far);
}

static void a_mad_that_fails_is_sent_again(void **state)
{
	struct peer far = start_hurried(NULL);

	inject("cqe-error,status=local-protection,qp=1");
	connect_to_far(&far);
	require(has_fired("cqe-error"));
	close_both_sides(&far);
}

static void rules_for_wrs_count_no_mads(void **state)
{
	inject("qp-fatal,after=0");

	struct ends ends = ends_open();

	require(!has_fired("qp-fatal"));
	post_empty_send(ends.client);
	expect_flush(ends.client->send_cq, 0);
	ends_close(ends);
}

static void a_bad_link_only_slows_set_up(void **state)
{
	struct peer far = start_hurried("SHADOWNIC_FAULT=duplicate,every=1");

	inject("drop,every=2,times=2");
	connect_to_far(&far);
	step_disconnect();
	far_expect(&far, EVENT(DISCONNECTED), 0);
	far_do(&far, step_disconnect);
	expect_on(here.id, EVENT(DISCONNECTED), 0);
	step_expect_nothing();
	far_do(&far, step_expect_nothing);
	close_both_sides(&far);
}

static void a_partition_or_a_port_that_is_down_makes_a_server_unreachable(void **state)
{
	static const char *const rules[] = { "partition", "port-down" };
	struct peer far = start_hurried(NULL);

	for (size_t i = 0; i < COUNT_OF(rules); i++) {
		far_inject(&far, rules[i]);
		expect_attempt_to_end(&far, EVENT(UNREACHABLE), -ETIMEDOUT);
		far_heal(&far, rules[i]);
		inject("%s", rules[i]);
		expect_attempt_to_end(&far, EVENT(UNREACHABLE), -ETIMEDOUT);
		heal(rules[i]);
	}
	connect_to_far(&far);
	close_both_sides(&far);
}

static void events_can_be_lost_or_late(void **state)
{
	struct ends ends = ends_open();
	uint64_t start_ns = now_ns();

	inject("event-drop,event=disconnected");
	inject("event-delay,event=RDMA_CM_EVENT_DISCONNECTED,after=1,by=100ms");
	require(rdma_disconnect(ends.client) == 0);
	eventually(has_fired("event-drop"));
	require(rdma_disconnect(ends.server) == 0);
	expect_on(ends.client, EVENT(DISCONNECTED), 0);
	expect_ms_since(start_ns, 100);
	expect_no_cm_event(ends.server->channel);
	ends_close(ends);
}

static void a_lost_request_goes_with_its_listener(void **state)
{
	struct peer far = far_start_listening("SHADOWNIC_FAULT=event-drop,event=connect-request");

	step_connect();
	far_do(&far, step_expect_nothing);
	far_do(&far, step_close);
	assert_int_equal(next_event(here.channel).event.event, EVENT(REJECTED));
	close_both_sides(&far);
}

static void a_call_that_is_made_to_fail_changes_nothing(void **state)
{
	struct ends ends = ends_prepare(HOME, HOME);

	give_qp(ends.client);
	inject("verb-fail,verb=rdma_connect");
	expect_errno(rdma_connect(ends.client, NULL), ENOMEM);
	ends_establish(&ends);
	inject("verb-fail,verb=rdma_disconnect,errno=EINVAL");
	expect_errno(rdma_disconnect(ends.client), EINVAL);
	expect_message_passes(ends.client, ends.server);
	ends_close(ends);
}

static void a_qp_that_cannot_start_is_a_connect_error(void **state)
{
	struct peer far = far_start_listening(NULL);

	inject("verb-fail,state=rts,errno=EINVAL");
	step_connect();
	far_do(&far, step_take_request);
	far_do(&far, step_accept);
	expect_on(here.id, EVENT(CONNECT_ERROR), -1);
	far_do(&far, step_expect_nothing);
	step_destroy_id();
	far_expect(&far, EVENT(REJECTED), REASON_CONSUMER);
	close_both_sides(&far);
}

static void a_change_of_address_is_told_and_the_new_one_works(void **state)
{
	struct ends ends = ends_prepare("0.0.0.0", HOME);
	struct rdma_event_channel *channel = ends.client->channel;

	inject("gid-change");
	expect_on(ends.client, EVENT(ADDR_CHANGE), 0);
	id_close(ends.client);
	ends.client = route_to(channel, "127.64.0.1", port_of(ends.listener));
	ends_establish(&ends);
	expect_message_passes(ends.client, ends.server);
	ends_close(ends);
}

static void a_name_can_fail_to_resolve(void **state)
{
	struct rdma_addrinfo *info = NULL;

	inject("verb-fail,verb=rdma_getaddrinfo");
	expect_errno(rdma_getaddrinfo(HOME, "1", NULL, &info), ENOMEM);
	inject("verb-fail,verb=rdma_getaddrinfo,errno=EAGAIN");
	require(rdma_getaddrinfo(HOME, "1", NULL, &info) == EAI_AGAIN);
	inject("verb-fail,verb=rdma_getaddrinfo,errno=ENOENT");
	require(rdma_getaddrinfo(HOME, "1", NULL, &info) == EAI_NONAME && !info);
	require(rdma_getaddrinfo(HOME, "1", NULL, &info) == 0);
	rdma_freeaddrinfo(info);
}

static void an_address_or_a_route_can_time_out_and_be_resolved_again(void **state)
{
	struct ends ends = ends_prepare(HOME, HOME);
	struct rdma_event_channel *channel = ends.client->channel;
	struct sockaddr *server = address_of(HOME, port_of(ends.listener));

	id_close(ends.client);
	ends.client = id_open(channel, RDMA_PS_TCP);
	inject("cm-timeout,event=addr-error,peer=127.0.0.2,name=elsewhere");
	inject("cm-timeout,event=route-error,verb=rdma_resolve_route");
	inject("cm-timeout,event=addr-error");
	require(rdma_resolve_addr(ends.client, NULL, server, 1000) == 0);
	expect_on(ends.client, EVENT(ADDR_ERROR), -ETIMEDOUT);
	require(!ends.client->verbs && rdma_resolve_addr(ends.client, NULL, server, 1000) == 0);
	expect_on(ends.client, EVENT(ADDR_RESOLVED), 0);
	require(rdma_resolve_route(ends.client, 1000) == 0);
	expect_on(ends.client, EVENT(ROUTE_ERROR), -ETIMEDOUT);
	expect_errno(rdma_connect(ends.client, NULL), EINVAL);
	require(rdma_resolve_route(ends.client, 1000) == 0);
	expect_on(ends.client, EVENT(ROUTE_RESOLVED), 0);
	ends_establish(&ends);
	require(!has_fired("elsewhere"));
	inject("verb-fail,verb=rdma_notify");
	expect_errno(rdma_notify(ends.server, IBV_EVENT_COMM_EST), ENOMEM);
	ends_close(ends);
}

static void a_join_can_time_out(void **state)
{
	struct rdma_event_channel *channel = channel_open();
	struct rdma_cm_id *id = id_open(channel, RDMA_PS_UDP);
	const union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };

	require(rdma_bind_addr(id, address_of(HOME, 0)) == 0);
	give_qp(id);
	inject("cm-timeout,event=multicast-error,times=2");
	require(rdma_join_multicast(id, address_of("239.1.2.3", 0), &id) == 0);
	require(expect_cm(channel, EVENT(MULTICAST_ERROR), -ETIMEDOUT)
	                .event.param.ud.private_data == &id);
	assert_int_equal(ibv_detach_mcast(id->qp, &group, 0xc000), EINVAL);
	require(rdma_leave_multicast(id, address_of("239.1.2.3", 0)) == 0);

	/* Leaving withdraws an error that is unread. */
	require(rdma_join_multicast(id, address_of("239.1.2.3", 0), &id) == 0);
	require(rdma_leave_multicast(id, address_of("239.1.2.3", 0)) == 0);
	expect_no_cm_event(channel);
	id_close(id);
	rdma_destroy_event_channel(channel);
}

static void a_neighbor_change_is_told_to_the_client_in_any_state(void **state)
{
	struct ends ends = ends_open();

	inject("neighbor-change,after=0");
	expect_message_passes(ends.client, ends.server);
	expect_on(ends.client, EVENT(UNREACHABLE), -ETIMEDOUT);
	expect_no_cm_event(ends.server->channel);
	require(rdma_disconnect(ends.server) == 0);
	expect_on(ends.client, EVENT(DISCONNECTED), 0);
	inject("neighbor-change,updates=2");
	expect_on(ends.client, EVENT(UNREACHABLE), -ETIMEDOUT);
	expect_on(ends.client, EVENT(UNREACHABLE), -ETIMEDOUT);
	expect_no_cm_event(ends.client->channel);
	ends_close(ends);
	ends_close(ends_open());
}

static void connections_work_after_the_gids_have_moved(void **state)
{
	struct ends ends = ends_prepare(HOME, HOME);

	inject("port-down,reindex=yes");
	heal("port-down");
	ends_establish(&ends);
	expect_message_passes(ends.client, ends.server);
	ends_close(ends);
}

static void a_late_completion_is_there_once_disconnected_is_read(void **state)
{
	struct ends ends = ends_open();
	struct ibv_wc wc;

	inject("cqe-delay,op=recv,by=10min");
	post_empty_receives(ends.server, 1);
	post_empty_send(ends.client);
	assert_int_equal(rdma_get_send_comp(ends.client, &wc), 1);
	assert_int_equal(rdma_disconnect(ends.client), 0);
	assert_int_equal(ibv_poll_cq(ends.server->recv_cq, 1, &wc), 0);
	expect_on(ends.server, EVENT(DISCONNECTED), 0);
	assert_int_equal(ibv_poll_cq(ends.server->recv_cq, 1, &wc), 1);
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	ends_close(ends);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(cm_reject_refuses_attempts_that_leave),
		cmocka_unit_test(cm_reject_refuses_attempts_that_arrive),
		cmocka_unit_test(an_attempt_within_a_process_counts_once_in_either_direction),
		cmocka_unit_test(cm_timeout_leaves_an_attempt_unanswered),
		cmocka_unit_test(cm_timeout_at_the_server_ignores_the_repeats_too),
		cmocka_unit_test(a_lost_gsi_qp_makes_a_connect_unreachable),
		cmocka_unit_test(gsi_lost_counts_mads_and_spares_traffic),
		cmocka_unit_test(a_gsi_qp_that_comes_back_sends_what_it_held),
		cmocka_unit_test(a_mad_that_fails_is_sent_again),
		cmocka_unit_test(rules_for_wrs_count_no_mads),
		cmocka_unit_test(a_bad_link_only_slows_set_up),
		cmocka_unit_test(a_partition_or_a_port_that_is_down_makes_a_server_unreachable),
		cmocka_unit_test(events_can_be_lost_or_late),
		cmocka_unit_test(a_lost_request_goes_with_its_listener),
		cmocka_unit_test(a_call_that_is_made_to_fail_changes_nothing),
		cmocka_unit_test(a_qp_that_cannot_start_is_a_connect_error),
		cmocka_unit_test(a_name_can_fail_to_resolve),
		cmocka_unit_test(an_address_or_a_route_can_time_out_and_be_resolved_again),
		cmocka_unit_test(a_join_can_time_out),
		cmocka_unit_test(a_late_completion_is_there_once_disconnected_is_read),
		cmocka_unit_test(a_neighbor_change_is_told_to_the_client_in_any_state),
		cmocka_unit_test(connections_work_after_the_gids_have_moved),
		cmocka_unit_test(a_change_of_address_is_told_and_the_new_one_works),
	};

	return run_tests_apart(argc, argv, tests);
}
