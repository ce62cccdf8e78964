/* Extended CQs, and the device's clock. */
#include <time.h>

#include "harness/harness.h"

enum {
	FIELDS = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
	         IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
};

static struct ibv_poll_cq_attr plainly;

/* Its QP talks to itself, and its receives complete on the CQ that is returned. */
static struct ibv_cq_ex *loop_with_extended_cq(struct endpoint *endpoint)
{
	struct ibv_cq_init_attr_ex init = {
		.cqe = 64, .channel = endpoint->channel, .cq_context = endpoint, .wc_flags = FIELDS
	};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(endpoint->context, &init);

	require(cq && ibv_destroy_qp(endpoint->qp) == 0 && ibv_destroy_cq(endpoint->recv_cq) == 0);
	endpoint->recv_cq = ibv_cq_ex_to_cq(cq);
	endpoint->qp = endpoint_create_qp(endpoint);
	endpoint->local.qpn = endpoint->qp->qp_num;
	endpoint_bring_to(endpoint, endpoint->local, IBV_QPS_RTS);
	return cq;
}

static void send_to_self(struct endpoint *endpoint, uint64_t id)
{
	struct request request;

	post_recv(endpoint, id, KIB, KIB);
	request_init(&request, endpoint, IBV_WR_SEND_WITH_IMM, id, 10);
	request.wr.imm_data = 77;
	request_post(endpoint, &request);
	expect_success(endpoint->send_cq, id);
}

static uint64_t device_time(struct ibv_context *context)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	require(ibv_query_rt_values_ex(context, &values) == 0);
	assert_int_equal(values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
	return (uint64_t)values.raw_clock.tv_nsec;
}

static void every_field_can_be_read(void **state)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_UD));
	struct ibv_cq_ex *cq = loop_with_extended_cq(endpoint);

	assert_int_equal(ibv_start_poll(cq, &plainly), ENOENT);
	send_to_self(endpoint, 5);
	eventually(ibv_start_poll(cq, &plainly) == 0);
	assert_int_equal(cq->wr_id, 5);
	assert_int_equal(cq->status, IBV_WC_SUCCESS);
	assert_int_equal(ibv_wc_read_opcode(cq), IBV_WC_RECV);
	assert_int_equal(ibv_wc_read_byte_len(cq), GRH_BYTES + 10);
	assert_int_equal(ibv_wc_read_imm_data(cq), 77);
	assert_int_equal(ibv_wc_read_qp_num(cq), endpoint->local.qpn);
	assert_int_equal(ibv_wc_read_src_qp(cq), endpoint->local.qpn);
	assert_int_equal(ibv_wc_read_wc_flags(cq), IBV_WC_GRH | IBV_WC_WITH_IMM);
	assert_int_equal(ibv_wc_read_vendor_err(cq), 0);
	assert_int_equal(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);
	endpoint_close(endpoint);
}

static void timestamp_is_of_the_completion_and_not_of_the_poll(void **state)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_cq_ex *cq = loop_with_extended_cq(endpoint);
	uint64_t times[3] = { device_time(endpoint->context) };
	time_t began = time(NULL);

	for (uint64_t id = 1; id < COUNT_OF(times); id++) {
		send_to_self(endpoint, id);
		times[id] = device_time(endpoint->context);
	}
	/* The entries move to another ring. */
	require(ibv_resize_cq(endpoint->recv_cq, 1000) == 0);
	require(ibv_start_poll(cq, &plainly) == 0);
	assert_in_range(ibv_wc_read_completion_ts(cq), times[0], times[1]);
	require(ibv_next_poll(cq) == 0);
	assert_in_range(ibv_wc_read_completion_ts(cq), times[1], times[2]);
	assert_in_range(ibv_wc_read_completion_wallclock_ns(cq) / 1000000000, began - 1,
	                time(NULL) + 1);
	ibv_end_poll(cq);

	post_recv(endpoint, 3, 0, 0);
	move_qp(endpoint->qp, IBV_QPS_ERR);
	require(ibv_start_poll(cq, &plainly) == 0);
	assert_int_equal(cq->status, IBV_WC_WR_FLUSH_ERR);
	assert_in_range(ibv_wc_read_completion_ts(cq), times[2], device_time(endpoint->context));
	ibv_end_poll(cq);
	endpoint_close(endpoint);
}

static void wall_clock_time_is_fixed_and_never_goes_back(void **state)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_cq_ex *cq = loop_with_extended_cq(endpoint);
	uint64_t previous = 0;

	for (uint64_t id = 0; id < 200; id++) {
		send_to_self(endpoint, id);
		eventually(ibv_start_poll(cq, &plainly) == 0);

		uint64_t time = ibv_wc_read_completion_wallclock_ns(cq);

		assert_int_equal(ibv_wc_read_completion_wallclock_ns(cq), time);
		/* Otherwise two completions with one timestamp could go back. */
		require(id == 0 || (int64_t)(time - ibv_wc_read_completion_ts(cq) - previous) >= 0);
		previous = time - ibv_wc_read_completion_ts(cq);
		ibv_end_poll(cq);
	}
	endpoint_close(endpoint);
}

static void poll_that_ends_early_leaves_the_rest_in_the_cq(void **state)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.with_channel = true;

	struct endpoint *endpoint = endpoint_open(options);
	struct ibv_cq_ex *cq = loop_with_extended_cq(endpoint);

	post_recv(endpoint, 1, 0, 0);
	post_recv(endpoint, 2, 0, 0);
	move_qp(endpoint->qp, IBV_QPS_ERR);
	require(ibv_start_poll(cq, &plainly) == 0 && cq->wr_id == 1);
	ibv_end_poll(cq);
	require(ibv_req_notify_cq(endpoint->recv_cq, 0) == 0);
	expect_cq_event(endpoint->recv_cq);
	expect_flush(endpoint->recv_cq, 2);
	endpoint_close(endpoint);
}

static void what_the_device_lacks_is_refused(void **state)
{
	struct ibv_context *context = open_device(0);
	struct ibv_cq_init_attr_ex init = { .cqe = 1, .wc_flags = IBV_WC_EX_WITH_CVLAN };

	expect_refusal(ibv_create_cq_ex(context, &init), EOPNOTSUPP);
	init = (struct ibv_cq_init_attr_ex){ .cqe = 1,
		                             .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
		                             .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN };
	expect_refusal(ibv_create_cq_ex(context, &init), EOPNOTSUPP);
	init.comp_mask = IBV_CQ_INIT_ATTR_MASK_PD;
	expect_refusal(ibv_create_cq_ex(context, &init), EINVAL);
	init.parent_domain = ibv_alloc_pd(context);
	require(init.parent_domain);
	expect_refusal(ibv_create_cq_ex(context, &init), EINVAL);
	assert_int_equal(ibv_query_rt_values_ex(context, &(struct ibv_values_ex){ .comp_mask = 3 }),
	                 EINVAL);
	require(ibv_close_device(context) == 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_field_can_be_read),
		cmocka_unit_test(timestamp_is_of_the_completion_and_not_of_the_poll),
		cmocka_unit_test(wall_clock_time_is_fixed_and_never_goes_back),
		cmocka_unit_test(poll_that_ends_early_leaves_the_rest_in_the_cq),
		cmocka_unit_test(what_the_device_lacks_is_refused),
	};

	return run_tests_apart(argc, argv, tests);
}
