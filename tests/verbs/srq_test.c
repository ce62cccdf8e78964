/* Shared receive queues. */
#include "harness/harness.h"

static struct pair open_shared(enum ibv_qp_type type)
{
	struct endpoint_options options = endpoint_defaults(type);

	options.with_srq = true;
	return pair_open(options);
}

/* A second pair whose receiver has only a QP of its own. */
static struct pair join(struct pair first, struct endpoint *sibling)
{
	struct pair pair = { endpoint_open(first.sender->options), sibling };

	*sibling = *first.receiver;
	sibling->ah = NULL;
	sibling->qp = endpoint_create_qp(sibling);
	sibling->local.qpn = sibling->qp->qp_num;
	endpoints_connect(pair.sender, sibling);
	return pair;
}

static void leave(struct pair pair)
{
	require(ibv_destroy_qp(pair.receiver->qp) == 0);
	require(!pair.receiver->ah || ibv_destroy_ah(pair.receiver->ah) == 0);
	endpoint_close(pair.sender);
}

static void expect_receive(struct pair pair, uint64_t id)
{
	post_send(pair.sender, IBV_WR_SEND, id, 8);
	expect_success(pair.sender->send_cq, id);
	assert_int_equal(expect_success(pair.receiver->recv_cq, id).qp_num,
	                 pair.receiver->local.qpn);
}

static void qps_take_receives_in_posting_order(void **state)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		struct endpoint sibling;
		struct pair first = open_shared(type);
		struct pair second = join(first, &sibling);

		for (uint64_t id = 0; id < 10; id++)
			post_recv(first.receiver, id, 0, KIB);
		for (uint64_t id = 0; id < 500; id++) {
			post_recv(first.receiver, id + 10, 0, KIB);
			expect_receive(id % 3 ? first : second, id);
		}
		leave(second);
		pair_close(first);
	}
}

static struct ibv_srq_attr attributes_of(struct ibv_srq *srq)
{
	struct ibv_srq_attr attr;

	require(ibv_query_srq(srq, &attr) == 0);
	return attr;
}

static int set_limit(struct ibv_srq *srq, uint32_t limit)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = limit }, IBV_SRQ_LIMIT);
}

static void limit_fires_once_strictly_below(void **state)
{
	struct pair pair = open_shared(IBV_QPT_RC);
	struct endpoint *receiver = pair.receiver;

	assert_int_equal(set_limit(receiver->srq, attributes_of(receiver->srq).max_wr + 1), EINVAL);
	for (int arming = 0; arming < 2; arming++) {
		for (uint64_t id = 0; id < 4; id++)
			post_recv(receiver, id, 0, KIB);
		assert_int_equal(set_limit(receiver->srq, 3), 0);
		expect_receive(pair, 0);
		let_settle();
		expect_no_event(receiver->context);
		assert_int_equal(attributes_of(receiver->srq).srq_limit, 3);
		expect_receive(pair, 1);
		expect_event(receiver->context, IBV_EVENT_SRQ_LIMIT_REACHED, receiver->srq);
		assert_int_equal(attributes_of(receiver->srq).srq_limit, 0);
		expect_receive(pair, 2);
		expect_receive(pair, 3);
		let_settle();
		expect_no_event(receiver->context);
	}
	pair_close(pair);
}

static void qp_in_error_reaches_its_last_wqe_and_flushes_none(void **state)
{
	struct endpoint sibling;
	struct pair first = open_shared(IBV_QPT_RC);
	struct pair second = join(first, &sibling);

	post_recv(&sibling, 1, 0, KIB);
	move_qp(first.receiver->qp, IBV_QPS_ERR);
	expect_event(sibling.context, IBV_EVENT_QP_LAST_WQE_REACHED, first.receiver->qp);
	move_qp(first.receiver->qp, IBV_QPS_ERR);
	let_settle();
	expect_no_event(sibling.context);
	expect_no_wc(sibling.recv_cq);
	expect_receive(second, 1);
	leave(second);
	pair_close(first);
}

static void failed_receive_is_the_last_wqe(void **state)
{
	struct pair pair = open_shared(IBV_QPT_RC);

	post_recv(pair.receiver, 1, 0, 4);
	post_recv(pair.receiver, 2, 0, KIB);
	post_send(pair.sender, IBV_WR_SEND, 1, 8);
	expect_event(pair.receiver->context, IBV_EVENT_QP_LAST_WQE_REACHED, pair.receiver->qp);
	expect_wc(pair.receiver->recv_cq, 1, IBV_WC_LOC_LEN_ERR);
	expect_no_wc(pair.receiver->recv_cq);
	pair_close(pair);
}

static void empty_srq_makes_the_sender_wait(void **state)
{
	struct pair pair = open_shared(IBV_QPT_RC);

	post_send(pair.sender, IBV_WR_SEND, 1, 8);
	let_settle();
	expect_no_wc(pair.sender->send_cq);
	post_recv(pair.receiver, 1, 0, 8);
	expect_success(pair.sender->send_cq, 1);
	expect_success(pair.receiver->recv_cq, 1);
	pair_close(pair);
}

static void destroying_a_qp_frees_the_slots_of_its_unpolled_receives(void **state)
{
	struct pair pair = open_shared(IBV_QPT_RC);
	uint32_t depth = attributes_of(pair.receiver->srq).max_wr;

	for (uint64_t id = 0; id < depth; id++)
		post_recv(pair.receiver, id, 0, 8);
	assert_int_equal(try_recv(pair.receiver, 0, NULL, 0), ENOMEM);
	post_send(pair.sender, IBV_WR_SEND, 1, 8);
	expect_success(pair.sender->send_cq, 1);
	require(ibv_destroy_qp(pair.receiver->qp) == 0);
	pair.receiver->qp = NULL;
	expect_no_wc(pair.receiver->recv_cq);
	assert_int_equal(try_recv(pair.receiver, 0, NULL, 0), 0);
	assert_int_equal(try_recv(pair.receiver, 0, NULL, 0), ENOMEM);
	pair_close(pair);
}

static void qp_on_an_srq_has_no_receive_queue(void **state)
{
	struct pair pair = open_shared(IBV_QPT_RC);
	struct ibv_recv_wr *bad;

	assert_int_equal(ibv_post_recv(pair.receiver->qp, &(struct ibv_recv_wr){ 0 }, &bad),
	                 EINVAL);
	pair_close(pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(qps_take_receives_in_posting_order),
		cmocka_unit_test(limit_fires_once_strictly_below),
		cmocka_unit_test(qp_in_error_reaches_its_last_wqe_and_flushes_none),
		cmocka_unit_test(failed_receive_is_the_last_wqe),
		cmocka_unit_test(empty_srq_makes_the_sender_wait),
		cmocka_unit_test(destroying_a_qp_frees_the_slots_of_its_unpolled_receives),
		cmocka_unit_test(qp_on_an_srq_has_no_receive_queue),
	};

	return run_tests_apart(argc, argv, tests);
}
