/* The UDP port space, and datagrams to QP 1 that are no messages of the connection manager's. */
#include "support/far.h"

enum {
	LOOKUP_BYTES = 180,
	ANSWER_BYTES = 136,
	NO_SERVICE = 1,
	REFUSED = 2,
	MAD_BYTES = 256,
};

#define GSI_QKEY 0x80010000U

static struct ends prepare(uint16_t port)
{
	struct ends ends = { .listener = id_open(channel_open(), RDMA_PS_UDP),
		             .client = id_open(channel_open(), RDMA_PS_UDP) };

	require(rdma_bind_addr(ends.listener, address_of(HOME, SERVICE)) == 0);
	require(rdma_listen(ends.listener, 1) == 0);
	resolve(ends.client, HOME, port);
	give_qp(ends.client);
	return ends;
}

static void a_lookup_gives_the_way_to_a_ud_qp(void **state)
{
	struct ends ends = prepare(SERVICE);
	char words[UINT8_MAX] = "which QP?";
	struct rdma_conn_param parameters = { .private_data = words,
		                              .private_data_len = LOOKUP_BYTES + 1 };

	expect_errno(rdma_connect(ends.client, &parameters), EINVAL);
	parameters.private_data_len--;
	require(rdma_connect(ends.client, &parameters) == 0);

	struct seen seen = expect_cm(ends.listener->channel, EVENT(CONNECT_REQUEST), 0);

	assert_memory_equal(seen.private_data, words, LOOKUP_BYTES);
	ends.server = seen.event.id;
	give_qp(ends.server);
	parameters.private_data_len = ANSWER_BYTES;
	require(rdma_accept(ends.server, &parameters) == 0);
	seen = expect_cm(ends.client->channel, EVENT(ESTABLISHED), 0);
	assert_memory_equal(seen.private_data, words, ANSWER_BYTES);
	assert_int_equal(seen.event.param.ud.qkey, RDMA_UDP_QKEY);

	struct ibv_ah *ah = ibv_create_ah(ends.client->pd, &seen.event.param.ud.ah_attr);
	struct ibv_mr *mr = rdma_reg_msgs(ends.server, words, sizeof(words));

	require(ah && mr && rdma_post_recv(ends.server, NULL, words + 100, 100, mr) == 0);
	require(rdma_post_ud_send(ends.client, NULL, words, 10, mr, 0, ah,
	                          seen.event.param.ud.qp_num) == 0);
	assert_int_equal(expect_success(ends.server->recv_cq, 0).src_qp, ends.client->qp->qp_num);
	assert_string_equal(words + 100 + GRH_BYTES, words);
	expect_no_cm_event(ends.server->channel);
	require(rdma_disconnect(ends.client) == 0 && rdma_disconnect(ends.server) == 0);
	require(ibv_destroy_ah(ah) == 0 && rdma_dereg_mr(mr) == 0);
	ends_close(ends);
}

static void a_lookup_that_fails_is_unreachable(void **state)
{
	struct ends ends = prepare(SERVICE + 1);

	require(rdma_connect(ends.client, NULL) == 0);
	expect_on(ends.client, EVENT(UNREACHABLE), NO_SERVICE);
	ends_close(ends);
	ends = prepare(SERVICE);
	require(rdma_connect(ends.client, NULL) == 0);
	ends.server = take_request(ends.listener->channel);
	require(rdma_reject(ends.server, NULL, 0) == 0);
	expect_on(ends.client, EVENT(UNREACHABLE), REFUSED);
	ends_close(ends);
}

static void a_lookup_past_the_backlog_is_refused(void **state)
{
	struct ends ends = prepare(SERVICE);
	struct rdma_cm_id *second = id_open(ends.client->channel, RDMA_PS_UDP);

	resolve(second, HOME, SERVICE);
	give_qp(second);
	require(rdma_connect(ends.client, NULL) == 0 && rdma_connect(second, NULL) == 0);
	expect_on(second, EVENT(UNREACHABLE), REFUSED);
	ends.server = take_request(ends.listener->channel);
	expect_no_cm_event(ends.listener->channel);
	id_close(second);
	ends_close(ends);
}

static void an_answer_that_is_too_long_refuses_the_lookup(void **state)
{
	struct ends ends = prepare(SERVICE);
	char words[ANSWER_BYTES + 1] = "";

	require(rdma_connect(ends.client, NULL) == 0);
	ends.server = take_request(ends.listener->channel);
	expect_errno(rdma_accept(ends.server,
	                         &(struct rdma_conn_param){ .private_data = words,
	                                                    .private_data_len = sizeof(words) }),
	             EINVAL);
	expect_on(ends.client, EVENT(UNREACHABLE), REFUSED);
	ends_close(ends);
}

/* A header that is right, for a REQ from nobody. Each row spoils one byte of it, or the length. */
static void a_malformed_mad_is_counted_and_dropped(void **state)
{
	static const uint8_t sound[] = { 1, 7, 2, 3, [17] = 0x10, [27] = 1 };
	static const struct {
		unsigned length, byte, value;
	} rows[] = {
		{ 0, 0, 1 },          { MAD_BYTES - 1, 0, 1 }, { 4096, 0, 1 },
		{ MAD_BYTES, 0, 2 },  { MAD_BYTES, 1, 3 },     { MAD_BYTES, 2, 1 },
		{ MAD_BYTES, 3, 1 },  { MAD_BYTES, 17, 0x0f }, { MAD_BYTES, 17, 0x19 },
		{ MAD_BYTES, 27, 0 },
	};
	struct ends ends = ends_prepare(HOME, HOME);
	struct endpoint *sender = endpoint_open(endpoint_defaults(IBV_QPT_UD));
	struct request request;

	endpoint_bring_to(sender, sender->local, IBV_QPS_RTS);
	require(ibv_modify_qp(sender->qp, &(struct ibv_qp_attr){ .qkey = GSI_QKEY }, IBV_QP_QKEY) ==
	        0);
	for (size_t i = 0; i < COUNT_OF(rows); i++) {
		memcpy(sender->buffer, sound, sizeof(sound));
		sender->buffer[rows[i].byte] = (uint8_t)rows[i].value;
		request_init(&request, sender, IBV_WR_SEND, i, rows[i].length);
		request.wr.wr.ud.remote_qpn = 1;
		request.wr.wr.ud.remote_qkey = GSI_QKEY;
		request_post(sender, &request);
		expect_success(sender->send_cq, i);
	}
	ends_establish(&ends);
	require(status_shows("malformed-mad, 10 in all"));
	endpoint_close(sender);
	ends_close(ends);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_lookup_gives_the_way_to_a_ud_qp),
		cmocka_unit_test(a_lookup_that_fails_is_unreachable),
		cmocka_unit_test(a_lookup_past_the_backlog_is_refused),
		cmocka_unit_test(an_answer_that_is_too_long_refuses_the_lookup),
		cmocka_unit_test(a_malformed_mad_is_counted_and_dropped),
	};

	return run_tests_apart(argc, argv, tests);
}
