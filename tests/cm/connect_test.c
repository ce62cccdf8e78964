/* Connecting, refusing and disconnecting, and what each end learns. */
#include "support/far.h"

enum {
	REQUEST_BYTES = 56,
	REPLY_BYTES = 196,
	REJECTION_BYTES = 148,
};

static const uint8_t *pattern(void)
{
	static uint8_t bytes[UINT8_MAX];

	for (unsigned i = 0; i < sizeof(bytes); i++)
		bytes[i] = (uint8_t)(i + 1);
	return bytes;
}

static struct rdma_conn_param saying(uint8_t length)
{
	return (struct rdma_conn_param){ .private_data = pattern(), .private_data_len = length };
}

static void expect_words(struct seen seen, uint8_t said, uint8_t field)
{
	uint8_t wanted[UINT8_MAX] = { 0 };

	memcpy(wanted, pattern(), said);
	assert_int_equal(seen.event.param.conn.private_data_len, field);
	assert_memory_equal(seen.private_data, wanted, field);
}

static struct seen ask(struct ends *ends, struct rdma_conn_param parameters)
{
	give_qp(ends->client);
	require(rdma_connect(ends->client, &parameters) == 0);

	struct seen request = expect_cm(ends->listener->channel, EVENT(CONNECT_REQUEST), 0);

	ends->server = request.event.id;
	give_qp(ends->server);
	return request;
}

static struct ibv_qp_attr attributes_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	require(ibv_query_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_TIMEOUT, &init) == 0);
	return attr;
}

static void private_data_fills_its_field_and_no_more(void **state)
{
	struct ends ends = ends_prepare(HOME, HOME);
	struct rdma_conn_param too_much = saying(REQUEST_BYTES + 1);
	struct rdma_conn_param reply = saying(REPLY_BYTES);

	expect_errno(rdma_connect(ends.client, &too_much), EINVAL);
	expect_words(ask(&ends, saying(REQUEST_BYTES)), REQUEST_BYTES, REQUEST_BYTES);
	require(rdma_accept(ends.server, &reply) == 0);
	expect_words(expect_cm(ends.client->channel, EVENT(ESTABLISHED), 0), REPLY_BYTES,
	             REPLY_BYTES);
	expect_words(expect_cm(ends.server->channel, EVENT(ESTABLISHED), 0), 0, 0);
	ends_close(ends);
}

static void a_reply_that_is_too_long_rejects_and_stops_the_qp(void **state)
{
	struct ends ends = ends_prepare(HOME, HOME);
	struct rdma_conn_param too_much = saying(REPLY_BYTES + 1);

	ask(&ends, saying(0));
	expect_errno(rdma_accept(ends.server, &too_much), EINVAL);
	assert_int_equal(attributes_of(ends.server->qp).qp_state, IBV_QPS_ERR);
	expect_on(ends.client, EVENT(REJECTED), REASON_CONSUMER);
	expect_errno(rdma_reject(ends.server, NULL, 0), EINVAL);
	ends_close(ends);
}

static void a_rejection_carries_its_reason_and_words(void **state)
{
	struct ends ends = ends_prepare(HOME, HOME);

	expect_words(ask(&ends, saying(3)), 3, REQUEST_BYTES);
	expect_errno(rdma_reject(ends.server, pattern(), REJECTION_BYTES + 1), EINVAL);
	require(rdma_reject(ends.server, pattern(), REJECTION_BYTES) == 0);
	expect_words(expect_cm(ends.client->channel, EVENT(REJECTED), REASON_CONSUMER),
	             REJECTION_BYTES, REJECTION_BYTES);
	expect_errno(rdma_accept(ends.server, NULL), EINVAL);
	expect_no_cm_event(ends.server->channel);
	ends_close(ends);
}

static void parameters_and_options_reach_both_qps(void **state)
{
	struct ends ends = { .listener = listen_at(channel_open(), HOME, SERVICE),
		             .client = id_open(channel_open(), RDMA_PS_TCP) };
	struct rdma_conn_param reply = { .responder_resources = 3,
		                         .initiator_depth = 1,
		                         .rnr_retry_count = 4 };
	uint8_t service_type = 0x60;
	uint8_t timeout = 12;

	require(rdma_set_option(ends.client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service_type,
	                        1) == 0);
	require(rdma_set_option(ends.client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
	                        1) == 0);
	expect_errno(rdma_set_option(ends.client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &timeout, 4),
	             EINVAL);
	expect_errno(rdma_set_option(ends.client, RDMA_OPTION_ID, 99, &timeout, 1), ENOSYS);
	resolve(ends.client, HOME, SERVICE);
	ends.listener->context = &ends;

	struct rdma_cm_event request =
		ask(&ends, (struct rdma_conn_param){ .responder_resources = 2,
	                                             .initiator_depth = 4,
	                                             .retry_count = 5,
	                                             .rnr_retry_count = 6 })
			.event;

	assert_ptr_equal(request.listen_id, ends.listener);
	assert_ptr_equal(ends.server->context, &ends);
	assert_int_equal(request.param.conn.responder_resources, 4);
	assert_int_equal(request.param.conn.initiator_depth, 2);
	assert_int_equal(request.param.conn.qp_num, ends.client->qp->qp_num);
	require(rdma_accept(ends.server, &reply) == 0);
	expect_on(ends.client, EVENT(ESTABLISHED), 0);

	struct ibv_qp_attr client = attributes_of(ends.client->qp);
	struct ibv_qp_attr server = attributes_of(ends.server->qp);

	require(client.qp_state == IBV_QPS_RTS && server.qp_state == IBV_QPS_RTS);
	require(client.max_rd_atomic == 3 && server.max_dest_rd_atomic == 3);
	require(client.max_dest_rd_atomic == 1 && server.max_rd_atomic == 1);
	require(client.retry_cnt == 5 && server.retry_cnt == 5);
	require(client.rnr_retry == 4 && server.rnr_retry == 6);
	require(client.timeout == timeout);
	require(client.sq_psn == server.rq_psn && client.rq_psn == server.sq_psn);
	require(client.ah_attr.grh.traffic_class == service_type);
	require(server.ah_attr.grh.traffic_class == service_type);
	ends_close(ends);
}

static void the_request_decides_whether_the_client_may_read(void **state)
{
	for (uint8_t depth = 0; depth < 2; depth++) {
		struct ends ends = ends_prepare(HOME, HOME);

		ask(&ends, (struct rdma_conn_param){ .initiator_depth = depth });
		require(rdma_accept(ends.server, &(struct rdma_conn_param){ .responder_resources =
		                                                                    !depth }) == 0);
		assert_int_equal(
			attributes_of(ends.server->qp).qp_access_flags,
			IBV_ACCESS_REMOTE_WRITE |
				(depth ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC : 0));
		ends_close(ends);
	}
}

static void an_id_hears_nothing_until_it_is_accepted(void **state)
{
	struct ends ends = ends_prepare(HOME, HOME);

	ask(&ends, saying(0));
	require(rdma_reject(ends.client, NULL, 0) == 0);
	eventually(has_ended(ends.server));
	expect_no_cm_event(ends.server->channel);
	expect_errno(rdma_accept(ends.server, NULL), EINVAL);
	expect_state(ends.server->qp, IBV_QPS_INIT);
	inject("device-remove");
	expect_on(ends.listener, EVENT(DEVICE_REMOVAL), 0);
	let_settle();
	expect_no_cm_event(ends.server->channel);
	ends_close(ends);
}

static void a_connect_error_hides_the_rejection_behind_it(void **state)
{
	struct ends ends = ends_prepare(HOME, HOME);
	struct rdma_cm_event *event;

	ask(&ends, saying(0));
	require(rdma_accept(ends.server, NULL) == 0 && rdma_reject(ends.server, NULL, 0) == 0);
	eventually(has_ended(ends.client));
	expect_on(ends.client, EVENT(CONNECT_ERROR), -1);
	require(is_readable(ends.client->channel->fd));
	set_nonblocking(ends.client->channel->fd);
	expect_errno(rdma_get_cm_event(ends.client->channel, &event), EAGAIN);
	ends_close(ends);
}

static void step_up(struct rdma_cm_id *id, struct ibv_qp *qp)
{
	for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++) {
		struct ibv_qp_attr attr = { .qp_state = to };
		int mask;

		require(rdma_init_qp_attr(id, &attr, &mask) == 0);
		require(ibv_modify_qp(qp, &attr, mask) == 0);
	}
}

static void a_program_can_manage_its_own_qps(void **state)
{
	struct ends ends = ends_prepare(HOME, HOME);
	struct endpoint *client = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct endpoint *server = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_qp_attr early = { .qp_state = IBV_QPS_RTR };
	int mask;

	require(rdma_connect(ends.client,
	                     &(struct rdma_conn_param){ .qp_num = client->qp->qp_num }) == 0);
	expect_errno(rdma_init_qp_attr(ends.client, &early, &mask), EINVAL);
	ends.server = take_request(ends.listener->channel);
	step_up(ends.server, server->qp);
	require(rdma_accept(ends.server,
	                    &(struct rdma_conn_param){ .qp_num = server->qp->qp_num }) == 0);
	expect_on(ends.client, EVENT(CONNECT_RESPONSE), 0);
	step_up(ends.client, client->qp);
	let_settle();
	expect_no_cm_event(ends.server->channel);
	require(rdma_establish(ends.client) == 0);
	expect_on(ends.server, EVENT(ESTABLISHED), 0);
	expect_delivery(client, server);
	expect_delivery(server, client);
	require(rdma_disconnect(ends.client) == 0 && rdma_disconnect(ends.server) == 0);
	expect_on(ends.client, EVENT(DISCONNECTED), 0);
	expect_state(client->qp, IBV_QPS_RTS);
	endpoint_close(client);
	endpoint_close(server);
	ends_close(ends);
}

static void traffic_can_stand_for_the_last_message(void **state)
{
	struct ends ends = ends_prepare(HOME, HOME);

	ask(&ends, saying(0));
	require(rdma_accept(ends.server, NULL) == 0);
	require(rdma_notify(ends.server, IBV_EVENT_COMM_EST) == 0);
	expect_on(ends.server, EVENT(ESTABLISHED), 0);
	expect_errno(rdma_notify(ends.server, IBV_EVENT_COMM_EST), EISCONN);
	expect_on(ends.client, EVENT(ESTABLISHED), 0);
	let_settle();
	expect_no_cm_event(ends.server->channel);
	ends_close(ends);
}

static void vendor_options_travel_both_ways(void **state)
{
	struct ends ends = ends_prepare(HOME, HOME);
	struct ibv_ece asked = { .vendor_id = 0x123456, .options = 7 };
	struct ibv_ece granted = { .vendor_id = 0xabcdef, .options = 5 };
	struct ibv_ece heard;

	require(rdma_set_local_ece(ends.client, &asked) == 0);
	require(rdma_connect(ends.client, &(struct rdma_conn_param){ .qp_num = 0x100 }) == 0);
	ends.server = take_request(ends.listener->channel);
	require(rdma_get_remote_ece(ends.server, &heard) == 0);
	assert_memory_equal(&heard, &asked, sizeof(heard));
	require(rdma_set_local_ece(ends.server, &granted) == 0);
	require(rdma_accept(ends.server, &(struct rdma_conn_param){ .qp_num = 0x104 }) == 0);
	expect_on(ends.client, EVENT(CONNECT_RESPONSE), 0);
	require(rdma_get_remote_ece(ends.client, &heard) == 0);
	assert_memory_equal(&heard, &granted, sizeof(heard));
	require(rdma_reject_ece(ends.client, NULL, 0) == 0);
	expect_on(ends.server, EVENT(REJECTED), 35);
	ends_close(ends);
}

static void a_uc_qp_connects(void **state)
{
	struct ends ends = ends_prepare(HOME, HOME);
	struct ibv_qp_init_attr init = qp_attributes(IBV_QPT_UC);

	require(rdma_create_qp(ends.client, NULL, &init) == 0);
	ends_establish(&ends);
	assert_int_equal(ends.server->qp->qp_type, IBV_QPT_UC);
	expect_message_passes(ends.client, ends.server);
	ends_close(ends);
}

static void an_id_makes_its_own_srq(void **state)
{
	struct ends ends = ends_prepare(HOME, HOME);
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 8, .max_sge = 1 } };
	struct ibv_srq_init_attr_ex no_type = { .attr = init.attr };
	struct ibv_pd *own_pd = ends.client->pd;
	struct ibv_pd *other_pd = ibv_alloc_pd(ends.client->verbs);

	expect_errno(rdma_create_srq_ex(ends.client, &no_type), EINVAL);
	require(rdma_create_srq(ends.client, other_pd, &init) == 0 && ends.client->pd == own_pd);
	rdma_destroy_srq(ends.client);
	require(ibv_dealloc_pd(other_pd) == 0);
	require(rdma_create_srq(ends.client, NULL, &init) == 0);
	require(ask(&ends, saying(0)).event.param.conn.srq);
	ends_establish(&ends);
	assert_ptr_equal(ends.client->qp->srq, ends.client->srq);
	expect_message_passes(ends.server, ends.client);
	rdma_destroy_qp(ends.client);
	rdma_destroy_srq(ends.client);
	ends_close(ends);
}

static void disconnecting_flushes_only_the_callers_qp(void **state)
{
	struct ends ends = ends_open();

	post_empty_receives(ends.client, 3);
	post_empty_receives(ends.server, 3);
	require(rdma_disconnect(ends.client) == 0);
	expect_flushes(ends.client->recv_cq, 0, 3);
	expect_on(ends.server, EVENT(DISCONNECTED), 0);
	expect_state(ends.server->qp, IBV_QPS_RTS);
	require(rdma_disconnect(ends.server) == 0 && rdma_disconnect(ends.client) == 0);
	expect_on(ends.client, EVENT(DISCONNECTED), 0);
	expect_flushes(ends.server->recv_cq, 0, 3);
	expect_on(ends.client, EVENT(TIMEWAIT_EXIT), 0);
	expect_on(ends.server, EVENT(TIMEWAIT_EXIT), 0);
	ends_close(ends);
}

static void *give_qp_in_thread(void *id)
{
	give_qp(id);
	return NULL;
}

/* The server's QP is on a second engine, and its polls keep that engine's thread asleep. */
static void a_disconnect_does_not_overtake_the_last_message(void **state)
{
	struct ends ends = ends_prepare(HOME, HOME);
	pthread_t thread;
	struct ibv_wc wc;

	give_qp(ends.client);
	require(rdma_connect(ends.client, NULL) == 0);
	ends.server = take_request(ends.listener->channel);
	require(!pthread_create(&thread, NULL, give_qp_in_thread, ends.server) &&
	        !pthread_join(thread, NULL));
	post_empty_receives(ends.server, 1);
	require(rdma_accept(ends.server, NULL) == 0);
	expect_on(ends.client, EVENT(ESTABLISHED), 0);
	expect_on(ends.server, EVENT(ESTABLISHED), 0);
	for (int i = 0; i < 100; i++)
		assert_int_equal(ibv_poll_cq(ends.server->recv_cq, 1, &wc), 0);
	post_empty_send(ends.client);
	require(rdma_disconnect(ends.client) == 0);
	expect_on(ends.server, EVENT(DISCONNECTED), 0);
	require(rdma_disconnect(ends.server) == 0);
	expect_success(ends.server->recv_cq, 0);
	ends_close(ends);
}

static void a_peer_answers_only_when_its_program_disconnects(void **state)
{
	struct ends ends = ends_open();

	require(rdma_disconnect(ends.client) == 0);
	expect_on(ends.server, EVENT(DISCONNECTED), 0);
	let_settle();
	expect_no_cm_event(ends.client->channel);
	require(rdma_disconnect(ends.server) == 0);
	expect_on(ends.client, EVENT(DISCONNECTED), 0);
	ends_close(ends);
}

static void crossing_disconnects_give_one_event_each(void **state)
{
	struct peer far = far_start_listening(NULL);

	connect_to_far(&far);
	inject("delay,by=50ms,dir=tx");
	step_disconnect();
	far_do(&far, step_disconnect);
	expect_on(here.id, EVENT(DISCONNECTED), 0);
	far_expect(&far, EVENT(DISCONNECTED), 0);
	step_expect_nothing();
	far_do(&far, step_expect_nothing);
	close_both_sides(&far);
}

static void expect_to_end_unheard(void)
{
	eventually(has_ended(here.id));
	expect_no_cm_event(here.channel);
}

static void destroying_an_id_tells_its_peer_at_every_stage(void **state)
{
	struct peer far = far_start_listening(NULL);

	step_connect();
	far_do(&far, step_take_request);
	step_destroy_id();
	far_do(&far, expect_to_end_unheard);

	step_connect();
	far_do(&far, step_take_request);
	far_do(&far, step_destroy_id);
	expect_on(here.id, EVENT(REJECTED), REASON_CONSUMER);

	step_connect();
	far_do(&far, step_take_request);
	far_do(&far, step_accept);
	require(await_readable(here.channel->fd));
	step_destroy_id();
	far_expect(&far, EVENT(REJECTED), REASON_CONSUMER);

	connect_to_far(&far);
	step_destroy_id();
	far_expect(&far, EVENT(DISCONNECTED), 0);
	step_expect_nothing();
	close_both_sides(&far);
}

static void a_listener_that_goes_rejects_the_requests_it_has_not_read(void **state)
{
	struct peer far = far_start(NULL);

	step_listen();
	far_do(&far, step_connect);
	require(await_readable(here.channel->fd));
	id_close(here.listener);
	here.listener = NULL;
	require(!is_readable(here.channel->fd));
	far_expect(&far, EVENT(REJECTED), REASON_CONSUMER);
	close_both_sides(&far);
}

static void a_qp_that_connects_again_ends_its_stale_connection(void **state)
{
	struct ends ends = ends_open();
	struct rdma_cm_id *again = route_to(channel_open(), HOME, port_of(ends.listener));
	struct rdma_event_channel *channel = again->channel;

	require(rdma_connect(again,
	                     &(struct rdma_conn_param){ .qp_num = ends.client->qp->qp_num }) == 0);
	expect_on(again, EVENT(REJECTED), REASON_STALE);
	expect_on(ends.client, EVENT(DISCONNECTED), 0);
	require(rdma_disconnect(ends.client) == 0);
	expect_on(ends.server, EVENT(DISCONNECTED), 0);
	id_close(again);
	rdma_destroy_event_channel(channel);
	ends_close(ends);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(private_data_fills_its_field_and_no_more),
		cmocka_unit_test(a_reply_that_is_too_long_rejects_and_stops_the_qp),
		cmocka_unit_test(a_rejection_carries_its_reason_and_words),
		cmocka_unit_test(parameters_and_options_reach_both_qps),
		cmocka_unit_test(the_request_decides_whether_the_client_may_read),
		cmocka_unit_test(an_id_hears_nothing_until_it_is_accepted),
		cmocka_unit_test(a_connect_error_hides_the_rejection_behind_it),
		cmocka_unit_test(a_program_can_manage_its_own_qps),
		cmocka_unit_test(traffic_can_stand_for_the_last_message),
		cmocka_unit_test(vendor_options_travel_both_ways),
		cmocka_unit_test(a_uc_qp_connects),
		cmocka_unit_test(an_id_makes_its_own_srq),
		cmocka_unit_test(disconnecting_flushes_only_the_callers_qp),
		cmocka_unit_test(a_disconnect_does_not_overtake_the_last_message),
		cmocka_unit_test(a_peer_answers_only_when_its_program_disconnects),
		cmocka_unit_test(crossing_disconnects_give_one_event_each),
		cmocka_unit_test(destroying_an_id_tells_its_peer_at_every_stage),
		cmocka_unit_test(a_listener_that_goes_rejects_the_requests_it_has_not_read),
		cmocka_unit_test(a_qp_that_connects_again_ends_its_stale_connection),
	};

	return run_tests_apart(argc, argv, tests);
}
