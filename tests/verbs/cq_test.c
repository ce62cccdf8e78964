/* Arming, signaling and overflow. */
#include "harness/harness.h"

static struct pair open_with_channels(enum ibv_qp_type type)
{
	struct endpoint_options options = endpoint_defaults(type);

	options.with_channel = true;
	return pair_open(options);
}

static void send_with(struct pair pair, uint64_t id, unsigned flags)
{
	struct request request;

	post_recv(pair.receiver, id, 0, KIB);
	request_init(&request, pair.sender, IBV_WR_SEND, id, 8);
	request.wr.send_flags |= flags;
	request_post(pair.sender, &request);
	expect_success(pair.sender->send_cq, id);
}

static void expect_asleep(const struct endpoint *endpoint)
{
	let_settle();
	require(!is_readable(endpoint->channel->fd));
}

static void one_arm_gives_one_event(void **state)
{
	struct pair pair = open_with_channels(IBV_QPT_RC);
	struct ibv_cq *cq = pair.receiver->recv_cq;

	send_with(pair, 1, 0);
	expect_success(cq, 1);
	expect_asleep(pair.receiver);
	require(ibv_req_notify_cq(cq, 0) == 0 && ibv_req_notify_cq(cq, 0) == 0);
	expect_asleep(pair.receiver);
	send_with(pair, 2, 0);
	expect_cq_event(cq);
	send_with(pair, 3, 0);
	expect_asleep(pair.receiver);
	pair_close(pair);
}

static void arming_works_again_without_a_poll_between(void **state)
{
	struct pair pair = open_with_channels(IBV_QPT_RC);

	for (uint64_t id = 0; id < 10; id++) {
		require(ibv_req_notify_cq(pair.receiver->recv_cq, 0) == 0);
		send_with(pair, id, 0);
		expect_cq_event(pair.receiver->recv_cq);
	}
	pair_close(pair);
}

/* Indices into a CQ repeat after some laps of its ring. */
static void arming_works_after_any_number_of_laps(void **state)
{
	struct pair pair = open_with_channels(IBV_QPT_RC);
	struct ibv_cq *cq = pair.receiver->recv_cq;

	for (int laps = 1; laps <= 16; laps *= 2) {
		require(ibv_req_notify_cq(cq, 0) == 0);
		for (int id = 0; id < laps * cq->cqe; id++) {
			send_with(pair, (uint64_t)id, 0);
			if (id == 0)
				expect_cq_event(cq);
			expect_success(cq, (uint64_t)id);
		}
	}
	pair_close(pair);
}

static void solicited_arm_ignores_other_messages(void **state)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		struct pair pair = open_with_channels(type);
		struct ibv_cq *cq = pair.receiver->recv_cq;

		require(ibv_req_notify_cq(pair.sender->send_cq, 1) == 0);
		require(ibv_req_notify_cq(cq, 1) == 0);
		send_with(pair, 1, 0);
		expect_success(cq, 1);
		expect_asleep(pair.receiver);
		send_with(pair, 2, IBV_SEND_SOLICITED);
		expect_cq_event(cq);
		expect_success(cq, 2);
		expect_asleep(pair.sender);
		pair_close(pair);
	}
}

static void wider_arm_wins_in_either_order(void **state)
{
	struct pair pair = open_with_channels(IBV_QPT_RC);
	struct ibv_cq *cq = pair.receiver->recv_cq;

	for (int first = 0; first < 2; first++) {
		require(ibv_req_notify_cq(cq, first) == 0 && ibv_req_notify_cq(cq, !first) == 0);
		send_with(pair, 1, 0);
		expect_cq_event(cq);
		expect_success(cq, 1);
	}
	pair_close(pair);
}

static void errors_and_flushes_wake_a_solicited_arm(void **state)
{
	struct pair pair = open_with_channels(IBV_QPT_RC);
	struct endpoint *endpoint = pair.sender;

	post_recv(endpoint, 1, 0, 8);
	require(ibv_req_notify_cq(endpoint->send_cq, 1) == 0);
	endpoint->remote.rkey ^= 1;
	post_send(endpoint, IBV_WR_RDMA_WRITE, 2, 8);
	expect_cq_event(endpoint->send_cq);
	expect_wc(endpoint->send_cq, 2, IBV_WC_REM_ACCESS_ERR);
	expect_flush(endpoint->recv_cq, 1);
	require(ibv_req_notify_cq(endpoint->recv_cq, 1) == 0);
	post_recv(endpoint, 3, 0, 8);
	expect_cq_event(endpoint->recv_cq);
	expect_flush(endpoint->recv_cq, 3);
	pair_close(pair);
}

static void send_error_wakes_a_sleeper_on_the_receive_cq(void **state)
{
	struct pair pair = open_with_channels(IBV_QPT_RC);

	post_recv(pair.sender, 1, 0, 8);
	require(ibv_req_notify_cq(pair.sender->recv_cq, 0) == 0);
	pair.sender->remote.rkey ^= 1;
	post_send(pair.sender, IBV_WR_RDMA_WRITE, 2, 8);
	expect_cq_event(pair.sender->recv_cq);
	expect_flush(pair.sender->recv_cq, 1);
	pair_close(pair);
}

static void expect_overflow(struct endpoint *endpoint, struct ibv_cq *cq)
{
	bool cq_failed = false;
	bool qp_failed = false;

	while (!cq_failed || !qp_failed) {
		struct ibv_async_event event;

		require(await_event(endpoint->context, &event));
		if (event.event_type == IBV_EVENT_CQ_ERR) {
			require(event.element.cq == cq && !cq_failed);
			cq_failed = true;
		} else {
			assert_int_equal(event.event_type, IBV_EVENT_QP_FATAL);
			require(event.element.qp == endpoint->qp && !qp_failed);
			qp_failed = true;
		}
		ibv_ack_async_event(&event);
	}
	expect_state(endpoint->qp, IBV_QPS_ERR);
}

static struct pair open_with_small_cqs(enum ibv_qp_type type)
{
	struct endpoint_options options = endpoint_defaults(type);

	options.cap.max_send_wr = options.cap.max_recv_wr = 1024;
	options.cq_size = 4;
	options.timeout = 8;
	return pair_open(options);
}

static void receive_cq_overflows_just_past_its_size_and_keeps_what_it_holds(void **state)
{
	struct pair pair = open_with_small_cqs(IBV_QPT_RC);
	struct ibv_cq *cq = pair.receiver->recv_cq;
	uint64_t size = (uint64_t)cq->cqe;

	for (uint64_t id = 0; id < size; id++)
		send_with(pair, id, 0);
	expect_no_event(pair.receiver->context);
	post_recv(pair.receiver, size, 0, KIB);
	post_send(pair.sender, IBV_WR_SEND, size, 8);
	expect_overflow(pair.receiver, cq);
	for (uint64_t id = 0; id < size; id++)
		expect_success(cq, id);
	expect_flush(cq, size);
	expect_wc(pair.sender->send_cq, size, IBV_WC_REM_OP_ERR);
	pair_close(pair);
}

static void send_cq_overflow_loses_no_wr(void **state)
{
	struct pair pair = open_with_small_cqs(IBV_QPT_UD);
	struct ibv_cq *cq = pair.sender->send_cq;
	uint64_t size = (uint64_t)cq->cqe;

	for (uint64_t id = 0; id < size + 3; id++)
		post_send(pair.sender, IBV_WR_SEND, id, 8);
	expect_overflow(pair.sender, cq);
	for (uint64_t id = 0; id < size + 3; id++)
		expect_wc(cq, id, id < size ? IBV_WC_SUCCESS : IBV_WC_WR_FLUSH_ERR);
	pair_close(pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(one_arm_gives_one_event),
		cmocka_unit_test(arming_works_again_without_a_poll_between),
		cmocka_unit_test(arming_works_after_any_number_of_laps),
		cmocka_unit_test(solicited_arm_ignores_other_messages),
		cmocka_unit_test(wider_arm_wins_in_either_order),
		cmocka_unit_test(errors_and_flushes_wake_a_solicited_arm),
		cmocka_unit_test(send_error_wakes_a_sleeper_on_the_receive_cq),
		cmocka_unit_test(receive_cq_overflows_just_past_its_size_and_keeps_what_it_holds),
		cmocka_unit_test(send_cq_overflow_loses_no_wr),
	};

	return run_tests_apart(argc, argv, tests);
}
