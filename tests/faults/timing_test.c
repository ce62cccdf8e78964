/* pause and cqe-delay: a completion lands in the window that the rules choose, every time. */
#include <rdma/rdma_cma.h>

#include "support/support.h"

enum {
	PAUSE_MS = 30,
	ROUNDS = 20,
};

static struct pair open_with_channel(void)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.with_channel = true;
	return pair_open(options);
}

static void *post_one_write(void *endpoint)
{
	post_send(endpoint, IBV_WR_RDMA_WRITE, 1, MESSAGE);
	return NULL;
}

static void a_pause_before_a_post_holds_back_its_work(void **state)
{
	struct pair pair = open_with_channel();
	uint64_t start_ns = now_ns();

	inject("pause,verb=ibv_post_send,by=%ums", PAUSE_MS);

	pthread_t poster = thread_start(post_one_write, pair.sender);

	expect_success(pair.sender->send_cq, 1);
	expect_ms_since(start_ns, PAUSE_MS);
	thread_finish(poster);
	pair_close(pair);
}

static void *post_and_never_return(void *endpoint)
{
	post_one_write(endpoint);
	fail_now("the post returned during its pause");
}

/* The process exits with the poster still in its call. */
static void a_completion_comes_while_its_post_has_yet_to_return(void **state)
{
	struct pair pair = open_with_channel();

	inject("pause,verb=ibv_post_send,when=after,by=60min");
	require(pthread_detach(thread_start(post_and_never_return, pair.sender)) == 0);
	expect_success(pair.sender->send_cq, 1);
	expect_write(pair.sender, IBV_WC_SUCCESS);
}

static void each_group_of_verbs_can_pause_as_it_returns(void **state)
{
	struct pair pair = open_with_channel();
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;
	uint64_t start_ns = now_ns();

	inject("pause,verb=ibv_poll_cq,when=after,by=%ums", PAUSE_MS);
	expect_no_wc(pair.sender->send_cq);
	expect_ms_since(start_ns, PAUSE_MS);

	start_ns = now_ns();
	inject("pause,state=err,when=after,by=%ums", PAUSE_MS);
	move_qp(pair.sender->qp, IBV_QPS_ERR);
	expect_ms_since(start_ns, PAUSE_MS);

	require(channel && rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
	start_ns = now_ns();
	inject("pause,verb=rdma_disconnect,when=after,by=%ums", PAUSE_MS);
	require(rdma_disconnect(id) == -1 && errno == EINVAL);
	expect_ms_since(start_ns, PAUSE_MS);
	require(rdma_destroy_id(id) == 0);
	rdma_destroy_event_channel(channel);
	pair_close(pair);
}

static void a_delayed_completion_is_late_and_its_queue_keeps_order(void **state)
{
	struct pair pair = open_with_channel();
	uint64_t start_ns = now_ns();

	inject("cqe-delay,op=recv,by=%ums", PAUSE_MS);
	post_receives(pair.receiver, 1, 2);
	post_sends(pair.sender, IBV_WR_SEND, 1, 2);
	expect_success(pair.receiver->recv_cq, 1);
	expect_ms_since(start_ns, PAUSE_MS);
	expect_success(pair.receiver->recv_cq, 2);
	pair_close(pair);
}

static void a_posted_receive_can_trigger_the_delay(void **state)
{
	struct pair pair = open_with_channel();
	uint64_t start_ns = now_ns();

	inject("cqe-delay,verb=ibv_post_recv,op=recv,by=%ums", PAUSE_MS);
	expect_delivery(pair.sender, pair.receiver);
	expect_ms_since(start_ns, PAUSE_MS);
	pair_close(pair);
}

static void a_reply_overtakes_the_completion_of_its_request(void **state)
{
	struct pair pair = open_with_channel();

	inject("cqe-delay,op=send,by=60min");
	post_receives(pair.receiver, 1, 1);
	post_receives(pair.sender, 2, 1);
	post_send(pair.sender, IBV_WR_SEND, 3, MESSAGE);
	expect_success(pair.receiver->recv_cq, 1);
	post_send(pair.receiver, IBV_WR_SEND, 4, MESSAGE);
	expect_success(pair.sender->recv_cq, 2);
	expect_no_wc(pair.sender->send_cq);

	/* A QP that stops has no completion left in the device. */
	move_qp(pair.sender->qp, IBV_QPS_ERR);
	expect_success(pair.sender->send_cq, 3);
	pair_close(pair);
}

static void a_completion_lands_between_the_last_poll_and_the_arming(void **state)
{
	struct pair pair = open_with_channel();
	struct ibv_cq *cq = pair.receiver->recv_cq;
	struct ibv_wc wc;

	inject("cqe-delay,op=recv,every=1,by=60min");
	inject("pause,verb=ibv_req_notify_cq,every=1,by=1ms");
	for (uint64_t id = 0; id < ROUNDS; id++) {
		post_receives(pair.receiver, id, 1);
		post_send(pair.sender, IBV_WR_SEND, id, MESSAGE);
		expect_success(pair.sender->send_cq, id);
		expect_no_wc(cq);
		require(ibv_req_notify_cq(cq, 0) == 0);
		require(ibv_poll_cq(cq, 1, &wc) == 1 && wc.wr_id == id);
	}
	pair_close(pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_pause_before_a_post_holds_back_its_work),
		cmocka_unit_test(a_completion_comes_while_its_post_has_yet_to_return),
		cmocka_unit_test(each_group_of_verbs_can_pause_as_it_returns),
		cmocka_unit_test(a_delayed_completion_is_late_and_its_queue_keeps_order),
		cmocka_unit_test(a_posted_receive_can_trigger_the_delay),
		cmocka_unit_test(a_reply_overtakes_the_completion_of_its_request),
		cmocka_unit_test(a_completion_lands_between_the_last_poll_and_the_arming),
	};

	return run_tests_apart(argc, argv, tests);
}
