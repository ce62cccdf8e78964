/* Each limit of one process works at its figure, and is refused just past it. */
#include "harness/harness.h"

static struct ibv_device_attr limits_of(struct ibv_context *context)
{
	struct ibv_device_attr limits;

	require(ibv_query_device(context, &limits) == 0);
	return limits;
}

#define expect_bad_capacity(endpoint, field, value)                              \
	do {                                                                     \
		struct ibv_qp_init_attr init = endpoint_qp_attributes(endpoint); \
		init.cap.field = (uint32_t)(value);                              \
		expect_refusal(ibv_create_qp((endpoint)->pd, &init), EINVAL);    \
	} while (0)

static void queues_past_the_limits_are_refused(void **state)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_device_attr limits = limits_of(endpoint->context);
	struct ibv_srq_init_attr deep = { .attr = { (uint32_t)limits.max_srq_wr + 1, 1 } };
	struct ibv_srq_init_attr wide = { .attr = { 1, (uint32_t)limits.max_srq_sge + 1 } };

	expect_bad_capacity(endpoint, max_send_wr, limits.max_qp_wr + 1);
	expect_bad_capacity(endpoint, max_recv_wr, limits.max_qp_wr + 1);
	expect_bad_capacity(endpoint, max_send_sge, limits.max_sge + 1);
	expect_bad_capacity(endpoint, max_recv_sge, limits.max_sge + 1);
	expect_bad_capacity(endpoint, max_inline_data, 257);
	expect_refusal(ibv_create_srq(endpoint->pd, &deep), EINVAL);
	expect_refusal(ibv_create_srq(endpoint->pd, &wide), EINVAL);
	expect_refusal(ibv_create_cq(endpoint->context, limits.max_cqe + 1, NULL, NULL, 0), EINVAL);
	expect_refusal(ibv_create_cq(endpoint->context, 0, NULL, NULL, 0), EINVAL);
	endpoint_close(endpoint);
}

static void fill_and_drain(bool with_srq)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);
	const uint32_t depth = 32768;

	options.cap.max_send_wr = options.cap.max_recv_wr = depth;
	options.size = depth;
	options.with_srq = with_srq;

	struct pair pair = pair_open(options);
	struct request request;

	pattern_fill(pair.sender->buffer, depth, 1);
	move_qp(pair.sender->qp, IBV_QPS_SQD);
	for (uint64_t id = 0; id < depth; id++) {
		post_recv(pair.receiver, id, id, 1);
		request_init(&request, pair.sender, IBV_WR_SEND, id, 1);
		request.sge.addr += id;
		request_post(pair.sender, &request);
	}
	assert_int_equal(try_recv(pair.receiver, 0, NULL, 0), ENOMEM);
	assert_int_equal(try_send(pair.sender, IBV_WR_SEND, 0, 0), ENOMEM);
	move_qp(pair.sender->qp, IBV_QPS_RTS);
	for (uint64_t id = 0; id < depth; id++) {
		expect_success(pair.sender->send_cq, id);
		expect_success(pair.receiver->recv_cq, id);
	}
	expect_pattern(pair.receiver->buffer, depth, 1);
	expect_delivery(pair.sender, pair.receiver);
	pair_close(pair);
}

static void queue_holds_32768_wrs(void **state)
{
	fill_and_drain(false);
	fill_and_drain(true);
}

static void wr_has_15_sges_or_256_inline_bytes(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_sge from[16];
	struct ibv_sge to[16];
	struct request request;

	pattern_fill(pair.sender->buffer, KIB, 1);
	for (size_t i = 0; i < 16; i++) {
		from[i] = sge_at(pair.sender, 10 * i, 10);
		to[i] = sge_at(pair.receiver, 10 * i, 10);
	}
	assert_int_equal(try_recv(pair.receiver, 1, to, 16), EINVAL);
	assert_int_equal(try_recv(pair.receiver, 1, to, 15), 0);
	request_init(&request, pair.sender, IBV_WR_SEND, 1, 0);
	request.wr.sg_list = from;
	request.wr.num_sge = 16;
	assert_int_equal(request_try(pair.sender, &request), EINVAL);
	request.wr.num_sge = 15;
	request_post(pair.sender, &request);
	assert_int_equal(expect_success(pair.receiver->recv_cq, 1).byte_len, 150);
	expect_pattern(pair.receiver->buffer, 150, 1);

	post_recv(pair.receiver, 2, 0, KIB);
	request_init(&request, pair.sender, IBV_WR_SEND, 2, 257);
	request.wr.send_flags |= IBV_SEND_INLINE;
	assert_int_equal(request_try(pair.sender, &request), EINVAL);
	request.sge.length = 256;
	request_post(pair.sender, &request);
	assert_int_equal(expect_success(pair.receiver->recv_cq, 2).byte_len, 256);
	expect_pattern(pair.receiver->buffer, 256, 1);
	pair_close(pair);
}

#if !SANITIZED
static void process_holds_65536_qps_and_more(void **state)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.cap = (struct ibv_qp_cap){ 1, 1, 1, 1, 0 };

	struct pair pair = { endpoint_open(options), endpoint_open(options) };
	struct ibv_qp_init_attr init = endpoint_qp_attributes(pair.sender);
	size_t most = (size_t)limits_of(pair.sender->context).max_qp;
	struct ibv_qp **qps = zeroed(most, sizeof(*qps));

	require(most >= 65536);
	qps[1] = pair.sender->qp;
	for (size_t i = 2; i < most; i++)
		qps[i] = pair.sender->qp = endpoint_create_qp(pair.sender);
	expect_refusal(ibv_create_qp(pair.sender->pd, &init), ENOMEM);
	pair.sender->local.qpn = pair.sender->qp->qp_num;
	endpoints_connect(pair.sender, pair.receiver);
	expect_delivery(pair.sender, pair.receiver);
	require(ibv_destroy_qp(qps[1]) == 0);
	qps[1] = endpoint_create_qp(pair.sender);
	for (size_t i = 1; i < most - 1; i++)
		require(ibv_destroy_qp(qps[i]) == 0);
	free(qps);
	pair_close(pair);
}

static void process_holds_a_million_regions_and_more(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	struct endpoint *endpoint = pair.receiver;
	size_t most = (size_t)limits_of(endpoint->context).max_mr;
	struct ibv_mr **regions = zeroed(most, sizeof(*regions));

	require(most >= 1000000);
	regions[1] = endpoint->mr;
	for (size_t i = 2; i < most; i++) {
		regions[i] = ibv_reg_mr(endpoint->pd, endpoint->buffer, KIB, FULL_ACCESS);
		require(regions[i]);
	}
	expect_refusal(ibv_reg_mr(endpoint->pd, endpoint->buffer, KIB, 0), ENOMEM);
	endpoint->mr = regions[most - 1];
	expect_delivery(pair.sender, endpoint);
	for (size_t i = 1; i < most - 1; i++)
		require(ibv_dereg_mr(regions[i]) == 0);
	free(regions);
	pair_close(pair);
}

/* Two in flight at the smallest MTU take half of all the PSNs. */
static void message_has_1_gib(void **state)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);
	const size_t length = 1024 * MIB;
	struct ibv_port_attr port;

	options.size = length + 1;
	options.mtu = IBV_MTU_256;

	struct pair pair = pair_open(options);

	require(ibv_query_port(pair.sender->context, PORT, &port) == 0);
	assert_int_equal(port.max_msg_sz, length);
	assert_int_equal(try_send(pair.sender, IBV_WR_SEND, 0, length + 1), EINVAL);
	/* The rest of the source stays untouched, and takes no memory. */
	for (size_t offset = 0; offset < length; offset += 16 * MIB)
		pattern_fill(pair.sender->buffer + offset + 16 * MIB - KIB, KIB, offset);
	pair.sender->buffer[length] = 1;
	post_recv(pair.receiver, 1, 0, length + 1);
	post_send(pair.sender, IBV_WR_SEND, 1, length);
	post_send(pair.sender, IBV_WR_RDMA_WRITE, 2, length);
	assert_int_equal(expect_success(pair.receiver->recv_cq, 1).byte_len, length);
	expect_success(pair.sender->send_cq, 1);
	expect_success(pair.sender->send_cq, 2);
	expect_bytes(pair.receiver->buffer, pair.sender->buffer, length);
	assert_int_equal(pair.receiver->buffer[length], 0);
	pair_close(pair);
}
#endif

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(queues_past_the_limits_are_refused),
		cmocka_unit_test(queue_holds_32768_wrs),
		cmocka_unit_test(wr_has_15_sges_or_256_inline_bytes),
#if !SANITIZED
		cmocka_unit_test(process_holds_65536_qps_and_more),
		cmocka_unit_test(process_holds_a_million_regions_and_more),
		cmocka_unit_test(message_has_1_gib),
#endif
	};

	return run_tests_apart(argc, argv, tests);
}
