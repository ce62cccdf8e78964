/* The QP state machine: which steps there are, what each needs, and what each state allows. */
#include "harness/harness.h"

static void fail_a_send(const struct endpoint *endpoint, uint64_t id)
{
	struct request request;

	request_init(&request, endpoint, IBV_WR_SEND, id, 8);
	request.sge.lkey ^= 1;
	request_post(endpoint, &request);
}

static bool can_be_in(enum ibv_qp_type type, enum ibv_qp_state state)
{
	return type != IBV_QPT_RC || state != IBV_QPS_SQE;
}

/* The sender is in `state`, and the receiver in RTS. */
static struct pair open_in(enum ibv_qp_type type, enum ibv_qp_state state)
{
	struct endpoint_options options = endpoint_defaults(type);

	options.timeout = 8;
	options.retry_cnt = 1;

	struct pair pair = { endpoint_open(options), endpoint_open(options) };

	endpoint_bring_to(pair.receiver, pair.sender->local, IBV_QPS_RTS);
	endpoint_bring_to(pair.sender, pair.receiver->local,
	                  state < IBV_QPS_RTS ? state : IBV_QPS_RTS);
	if (state == IBV_QPS_SQE) {
		fail_a_send(pair.sender, 0);
		expect_wc(pair.sender->send_cq, 0, IBV_WC_LOC_PROT_ERR);
	} else if (state > IBV_QPS_RTS) {
		move_qp(pair.sender->qp, state);
	}
	expect_state(pair.sender->qp, state);
	return pair;
}

static void in_every_state(void (*check)(struct pair pair, enum ibv_qp_state state))
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		for (enum ibv_qp_state state = IBV_QPS_RESET; state <= IBV_QPS_ERR; state++) {
			if (!can_be_in(type, state))
				continue;

			struct pair pair = open_in(type, state);

			check(pair, state);
			pair_close(pair);
		}
	}
}

static void check_send(struct pair pair, enum ibv_qp_state state)
{
	post_recv(pair.receiver, 1, 0, KIB);
	assert_int_equal(try_send(pair.sender, IBV_WR_SEND, 1, 8),
	                 state < IBV_QPS_RTS ? EINVAL : 0);
	if (state > IBV_QPS_SQD)
		expect_flush(pair.sender->send_cq, 1);
	if (state != IBV_QPS_RTS) {
		let_settle();
		expect_no_wc(pair.sender->send_cq);
		expect_no_wc(pair.receiver->recv_cq);
	}
	if (state == IBV_QPS_SQD)
		move_qp(pair.sender->qp, IBV_QPS_RTS);
	if (state == IBV_QPS_RTS || state == IBV_QPS_SQD) {
		expect_success(pair.sender->send_cq, 1);
		expect_success(pair.receiver->recv_cq, 1);
	}
}

static void sends_are_refused_sent_held_or_flushed_by_state(void **state)
{
	in_every_state(check_send);
}

static void check_receive(struct pair pair, enum ibv_qp_state state)
{
	struct endpoint *subject = pair.sender;
	struct ibv_sge sge = sge_at(subject, 0, KIB);
	bool processes = state >= IBV_QPS_RTR && state != IBV_QPS_ERR;
	bool is_missed = !processes && subject->options.type == IBV_QPT_RC;

	assert_int_equal(try_recv(subject, 1, &sge, 1), state == IBV_QPS_RESET ? EINVAL : 0);
	post_send(pair.receiver, IBV_WR_SEND, 2, 8);
	expect_wc(pair.receiver->send_cq, 2, is_missed ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);
	if (processes) {
		expect_success(subject->recv_cq, 1);
		return;
	}
	let_settle();
	if (state == IBV_QPS_INIT) {
		expect_no_wc(subject->recv_cq);
		move_qp(subject->qp, IBV_QPS_ERR);
	}
	if (state != IBV_QPS_RESET)
		expect_flush(subject->recv_cq, 1);
	expect_no_wc(subject->recv_cq);
}

static void receives_are_refused_queued_filled_or_flushed_by_state(void **state)
{
	in_every_state(check_receive);
}

static bool is_a_step(enum ibv_qp_state from, enum ibv_qp_state to)
{
	static const unsigned sources[] = {
		[IBV_QPS_RESET] = ~0U,
		[IBV_QPS_INIT] = 1 << IBV_QPS_RESET | 1 << IBV_QPS_INIT,
		[IBV_QPS_RTR] = 1 << IBV_QPS_INIT,
		[IBV_QPS_RTS] =
			1 << IBV_QPS_RTR | 1 << IBV_QPS_RTS | 1 << IBV_QPS_SQD | 1 << IBV_QPS_SQE,
		[IBV_QPS_SQD] = 1 << IBV_QPS_RTS | 1 << IBV_QPS_SQD,
		[IBV_QPS_SQE] = 0,
		[IBV_QPS_ERR] = ~(1U << IBV_QPS_RESET),
	};

	return sources[to] & 1 << from;
}

static void check_step(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to)
{
	struct pair pair = open_in(type, from);
	struct ibv_qp_attr attr;
	int mask = endpoint_step(pair.sender, to, &attr);

	if (to == IBV_QPS_RESET || to > IBV_QPS_RTS || from >= to)
		mask = IBV_QP_STATE;

	int error = ibv_modify_qp(pair.sender->qp, &attr, mask);

	if (error != (is_a_step(from, to) ? 0 : EINVAL))
		fail_now("type %d, from state %d to %d: error %d", type, from, to, error);
	assert_int_equal(state_of(pair.sender->qp), error ? from : to);
	pair_close(pair);
}

static void only_the_standard_steps_are_taken(void **state)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		for (enum ibv_qp_state from = IBV_QPS_RESET; from <= IBV_QPS_ERR; from++)
			for (enum ibv_qp_state to = IBV_QPS_RESET; to <= IBV_QPS_ERR; to++)
				if (can_be_in(type, from))
					check_step(type, from, to);
	}
}

static void check_mask(struct endpoint *endpoint, enum ibv_qp_state to)
{
	int foreign = endpoint->options.type == IBV_QPT_UD ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY;
	int untimely = to == IBV_QPS_RTS ? IBV_QP_PORT : IBV_QP_SQ_PSN;
	struct ibv_qp_attr attr;
	int mask = endpoint_step(endpoint, to, &attr);

	for (int bit = IBV_QP_STATE << 1; bit <= mask; bit <<= 1)
		if (mask & bit)
			assert_int_equal(ibv_modify_qp(endpoint->qp, &attr, mask & ~bit), EINVAL);
	assert_int_equal(ibv_modify_qp(endpoint->qp, &attr, mask | foreign), EINVAL);
	assert_int_equal(ibv_modify_qp(endpoint->qp, &attr, mask | untimely), EINVAL);
	assert_int_equal(state_of(endpoint->qp), to - 1);
	assert_int_equal(ibv_modify_qp(endpoint->qp, &attr, mask), 0);
}

static void each_step_takes_its_attributes_and_no_others(void **state)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		struct pair pair = open_in(type, IBV_QPS_RESET);

		for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++)
			check_mask(pair.sender, to);
		expect_delivery(pair.sender, pair.receiver);
		pair_close(pair);
	}
}

#define expect_bad_value(to, field, value)                                      \
	do {                                                                    \
		struct ibv_qp_attr attr;                                        \
		struct pair pair = open_in(IBV_QPT_RC, (to)-1);                 \
		int mask = endpoint_step(pair.sender, to, &attr);               \
		attr.field = value;                                             \
		require(ibv_modify_qp(pair.sender->qp, &attr, mask) == EINVAL); \
		require(state_of(pair.sender->qp) == (to)-1);                   \
		pair_close(pair);                                               \
	} while (0)

static void values_out_of_range_are_refused(void **state)
{
	expect_bad_value(IBV_QPS_INIT, port_num, 0);
	expect_bad_value(IBV_QPS_INIT, port_num, 2);
	expect_bad_value(IBV_QPS_INIT, pkey_index, 1);
	expect_bad_value(IBV_QPS_RTR, path_mtu, IBV_MTU_4096 + 1);
	expect_bad_value(IBV_QPS_RTR, dest_qp_num, 1 << 24);
	expect_bad_value(IBV_QPS_RTR, min_rnr_timer, 32);
	expect_bad_value(IBV_QPS_RTR, max_dest_rd_atomic, 17);
	expect_bad_value(IBV_QPS_RTR, ah_attr.grh.sgid_index, 200);
	expect_bad_value(IBV_QPS_RTR, ah_attr.is_global, 0);
	expect_bad_value(IBV_QPS_RTS, timeout, 32);
	expect_bad_value(IBV_QPS_RTS, retry_cnt, 8);
	expect_bad_value(IBV_QPS_RTS, rnr_retry, 8);
	expect_bad_value(IBV_QPS_RTS, max_rd_atomic, 17);
}

static struct ibv_qp_attr attributes_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	require(ibv_query_qp(qp, &attr, (IBV_QP_DEST_QPN << 1) - 1, &init) == 0);
	return attr;
}

static void query_returns_what_was_set(void **state)
{
	struct pair pair = open_in(IBV_QPT_RC, IBV_QPS_RTS);
	struct ibv_qp_attr got = attributes_of(pair.sender->qp);
	struct ibv_qp_attr set;

	endpoint_step(pair.sender, IBV_QPS_RTS, &set);
	require(got.dest_qp_num == set.dest_qp_num && got.path_mtu == set.path_mtu);
	require(got.sq_psn == set.sq_psn && got.rq_psn == set.rq_psn);
	require(got.timeout == set.timeout && got.min_rnr_timer == set.min_rnr_timer);
	require(got.retry_cnt == set.retry_cnt && got.rnr_retry == set.rnr_retry);
	require(got.max_rd_atomic == set.max_rd_atomic);
	require(got.max_dest_rd_atomic == set.max_dest_rd_atomic);
	require(got.qp_access_flags == set.qp_access_flags && got.port_num == PORT);
	assert_memory_equal(&got.ah_attr.grh.dgid, &set.ah_attr.grh.dgid, sizeof(union ibv_gid));
	pair_close(pair);
}

static void sqd_finishes_what_has_started_and_then_says_so(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	struct endpoint *sender = pair.sender;
	uint32_t first_psn = attributes_of(sender->qp).sq_psn;

	post_send(sender, IBV_WR_SEND, 1, 8);
	eventually(attributes_of(sender->qp).sq_psn != first_psn);
	require(ibv_modify_qp(sender->qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY) == 0);
	post_send(sender, IBV_WR_RDMA_WRITE, 2, 8);
	let_settle();
	require(attributes_of(sender->qp).sq_draining);
	expect_no_event(sender->context);
	post_recv(pair.receiver, 1, 0, 8);
	expect_event(sender->context, IBV_EVENT_SQ_DRAINED, sender->qp);
	require(!attributes_of(sender->qp).sq_draining);
	expect_success(sender->send_cq, 1);
	let_settle();
	expect_no_wc(sender->send_cq);
	attr.timeout = 20;
	require(ibv_modify_qp(sender->qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT) == 0);
	move_qp(sender->qp, IBV_QPS_RTS);
	expect_success(sender->send_cq, 2);
	assert_int_equal(attributes_of(sender->qp).timeout, 20);
	pair_close(pair);
}

static void sqe_flushes_sends_keeps_receives_and_can_be_left(void **state)
{
	for (enum ibv_qp_type type = IBV_QPT_UC; type <= IBV_QPT_UD; type++) {
		struct pair pair = open_in(type, IBV_QPS_RTS);
		struct endpoint *sender = pair.sender;

		post_recv(sender, 9, 0, KIB);
		fail_a_send(sender, 1);
		post_send(sender, IBV_WR_SEND, 2, 8);
		expect_state(sender->qp, IBV_QPS_SQE);
		move_qp(sender->qp, IBV_QPS_RTS);
		post_recv(pair.receiver, 3, 0, KIB);
		post_send(sender, IBV_WR_SEND, 3, 0);
		expect_wc(sender->send_cq, 1, IBV_WC_LOC_PROT_ERR);
		expect_flush(sender->send_cq, 2);
		expect_success(sender->send_cq, 3);
		assert_int_equal(expect_success(pair.receiver->recv_cq, 3).byte_len,
		                 type == IBV_QPT_UD ? GRH_BYTES : 0);
		post_send(pair.receiver, IBV_WR_SEND, 9, 8);
		expect_success(sender->recv_cq, 9);
		assert_int_equal(state_of(sender->qp), IBV_QPS_RTS);
		pair_close(pair);
	}
}

static void check_reuse(struct pair pair, enum ibv_qp_state state)
{
	if (state >= IBV_QPS_INIT)
		post_recv(pair.sender, 1, 0, KIB);
	if (state >= IBV_QPS_RTS)
		post_send(pair.sender, IBV_WR_SEND, 2, 8);
	move_qp(pair.sender->qp, IBV_QPS_RESET);
	move_qp(pair.receiver->qp, IBV_QPS_RESET);
	let_settle();
	expect_no_wc(pair.sender->send_cq);
	expect_no_wc(pair.sender->recv_cq);
	endpoints_connect(pair.sender, pair.receiver);
	expect_delivery(pair.sender, pair.receiver);
	expect_delivery(pair.receiver, pair.sender);
}

static void reset_discards_wrs_and_the_qp_works_again(void **state)
{
	in_every_state(check_reuse);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sends_are_refused_sent_held_or_flushed_by_state),
		cmocka_unit_test(receives_are_refused_queued_filled_or_flushed_by_state),
		cmocka_unit_test(only_the_standard_steps_are_taken),
		cmocka_unit_test(each_step_takes_its_attributes_and_no_others),
		cmocka_unit_test(values_out_of_range_are_refused),
		cmocka_unit_test(query_returns_what_was_set),
		cmocka_unit_test(sqd_finishes_what_has_started_and_then_says_so),
		cmocka_unit_test(sqe_flushes_sends_keeps_receives_and_can_be_left),
		cmocka_unit_test(reset_discards_wrs_and_the_qp_works_again),
	};

	return run_tests_apart(argc, argv, tests);
}
