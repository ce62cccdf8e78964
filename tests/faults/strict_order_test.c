/* --strict: the orders and timings that an adapter may choose, and the limits on them. */
#include "support/support.h"

enum {
	ROUNDS = 40,
	FLAG = 2 * MTU, /* an offset that is past the data */
	BURST = 16,
};

static struct endpoint *open_looped(struct endpoint_options options)
{
	configure("SHADOWNIC_STRICT", "1");

	struct endpoint *near = endpoint_open(options);

	endpoint_bring_to(near, near->local, IBV_QPS_RTS);
	return near;
}

static struct endpoint *open_with_channel(void)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.with_channel = true;
	return open_looped(options);
}

static void arming_raises_no_event_for_a_completion_that_is_there(void **state)
{
	struct endpoint *near = open_with_channel();

	require(ibv_req_notify_cq(near->send_cq, 0) == 0);
	post_send(near, IBV_WR_RDMA_WRITE, 1, 0);
	expect_cq_event(near->send_cq);
	for (uint64_t id = 2; id < 5; id++) {
		require(ibv_req_notify_cq(near->send_cq, 0) == 0);
		let_settle();
		require(!is_readable(near->channel->fd));
		post_send(near, IBV_WR_RDMA_WRITE, id, 0);
		expect_cq_event(near->send_cq);
		expect_success(near->send_cq, id - 1);
	}
	endpoint_close(near);
}

static void arming_raises_no_event_for_a_flush_that_is_there(void **state)
{
	struct endpoint *near = open_with_channel();

	post_receives(near, 1, 1);
	move_qp(near->qp, IBV_QPS_ERR);
	require(ibv_req_notify_cq(near->recv_cq, 0) == 0);
	require(!is_readable(near->channel->fd));
	post_receives(near, 2, 1);
	expect_cq_event(near->recv_cq);
	endpoint_close(near);
}

static bool completes_before_the_arming(struct endpoint *near)
{
	post_send(near, IBV_WR_RDMA_WRITE, 1, 0);
	require(ibv_req_notify_cq(near->send_cq, 0) == 0);
	expect_success(near->send_cq, 1);
	let_settle();

	bool is_silent = !is_readable(near->channel->fd);

	if (is_silent)
		expect_write(near, IBV_WC_SUCCESS);
	expect_cq_event(near->send_cq);
	return is_silent;
}

static void completion_can_land_on_either_side_of_the_arming(void **state)
{
	struct endpoint *near = open_with_channel();

	eventually(completes_before_the_arming(near));
	eventually(!completes_before_the_arming(near));
	endpoint_close(near);
}

static void post_between(struct endpoint *near, enum ibv_wr_opcode opcode, size_t local,
                         size_t remote, unsigned flags)
{
	struct request request;

	request_init(&request, near, opcode, opcode, 1);
	request.sge = sge_at(near, local, 1);
	request.wr.send_flags |= flags;
	request_aim(&request, near->local.iova + remote, near->mr->rkey);
	request_post(near, &request);
}

/* Byte 0 is read into byte 1, and then byte 2 is written over it. */
static bool read_sees_later_write(struct endpoint *near, unsigned flags)
{
	memcpy(near->buffer, "ab!", 3);
	post_between(near, IBV_WR_RDMA_READ, 1, 0, 0);
	post_between(near, IBV_WR_RDMA_WRITE, 2, 0, flags);
	expect_success(near->send_cq, IBV_WR_RDMA_READ);
	expect_success(near->send_cq, IBV_WR_RDMA_WRITE);
	require(near->buffer[0] == '!' && near->buffer[1] != 'b');
	return near->buffer[1] == '!';
}

static void write_overtakes_a_read_unless_it_is_fenced(void **state)
{
	struct endpoint *near = open_looped(endpoint_defaults(IBV_QPT_RC));

	eventually(read_sees_later_write(near, 0));
	for (int i = 0; i < ROUNDS; i++)
		require(!read_sees_later_write(near, IBV_SEND_FENCE));
	endpoint_close(near);
}

/* The mistake under test is a race with the device. */
__attribute__((no_sanitize("thread"))) static uint8_t peek(const uint8_t *byte)
{
	return __atomic_load_n(byte, __ATOMIC_ACQUIRE);
}

static bool flag_lands_before_data(struct endpoint *near, struct ibv_mr *data, struct ibv_mr *flag)
{
	static uint8_t round;
	struct request requests[2];

	near->buffer[0] = ++round;
	for (int i = 0; i < 2; i++) {
		request_init(&requests[i], near, IBV_WR_RDMA_WRITE, 1, 1);
		request_aim(&requests[i], (uintptr_t)near->buffer + (i ? FLAG : MTU),
		            (i ? flag : data)->rkey);
	}
	requests[0].wr.send_flags = 0;
	requests[0].wr.next = &requests[1].wr;
	request_post(near, requests);
	eventually(peek(near->buffer + FLAG) == round);

	bool is_early = peek(near->buffer + MTU) != round;

	expect_success(near->send_cq, 1);
	assert_int_equal(near->buffer[MTU], round);
	return is_early;
}

static void only_writes_to_relaxed_regions_land_out_of_order(void **state)
{
	struct endpoint *near = open_looped(endpoint_defaults(IBV_QPT_RC));
	struct ibv_mr *relaxed = ibv_reg_mr(near->pd, near->buffer, near->options.size,
	                                    FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING);

	require(relaxed);
	eventually(flag_lands_before_data(near, relaxed, relaxed));
	for (int i = 0; i < ROUNDS; i++) {
		require(!flag_lands_before_data(near, relaxed, near->mr));
		require(!flag_lands_before_data(near, near->mr, near->mr));
	}
	require(ibv_dereg_mr(relaxed) == 0);
	endpoint_close(near);
}

/* Each receive has a CQE of its own. Returns whether one poll gave them all. */
static bool receives_come_at_once(struct endpoint *near)
{
	struct ibv_wc wcs[BURST];
	int first;

	post_receives(near, 0, BURST);
	post_sends(near, IBV_WR_SEND, 0, BURST);
	while ((first = ibv_poll_cq(near->recv_cq, BURST, wcs)) == 0)
		;
	for (int i = 0; i < BURST; i++) {
		expect_success(near->send_cq, (uint64_t)i);
		if (i >= first)
			expect_success(near->recv_cq, (uint64_t)i);
	}
	return first == BURST;
}

static void completions_come_in_bursts(void **state)
{
	struct endpoint *near = open_looped(endpoint_defaults(IBV_QPT_RC));
	unsigned bursts = 0;

	for (int i = 0; i < ROUNDS; i++)
		bursts += receives_come_at_once(near);
	assert_in_range(bursts, ROUNDS / 5, ROUNDS);
	endpoint_close(near);
}

static void send_that_is_posted_before_its_receive_draws_an_rnr_nak(void **state)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.rnr_retry = 0;

	struct endpoint *near = open_looped(options);

	post_receives(near, 0, 1);
	post_send(near, IBV_WR_SEND, 0, 0);
	expect_success(near->send_cq, 0);
	expect_success(near->recv_cq, 0);
	post_send(near, IBV_WR_SEND, 1, 0);
	post_receives(near, 2, 1);
	expect_wc(near->send_cq, 1, IBV_WC_RNR_RETRY_EXC_ERR);
	endpoint_close(near);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(arming_raises_no_event_for_a_completion_that_is_there),
		cmocka_unit_test(arming_raises_no_event_for_a_flush_that_is_there),
		cmocka_unit_test(completion_can_land_on_either_side_of_the_arming),
		cmocka_unit_test(write_overtakes_a_read_unless_it_is_fenced),
		cmocka_unit_test(only_writes_to_relaxed_regions_land_out_of_order),
		cmocka_unit_test(completions_come_in_bursts),
		cmocka_unit_test(send_that_is_posted_before_its_receive_draws_an_rnr_nak),
	};

	return run_tests_apart(argc, argv, tests);
}
