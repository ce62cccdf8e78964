/* Chains, full queues and unsignaled WRs. */
#include "harness/harness.h"

static void post_unsignaled(const struct endpoint *endpoint, enum ibv_wr_opcode opcode, uint64_t id,
                            uint32_t lkey)
{
	struct request request;

	request_init(&request, endpoint, opcode, id, 8);
	request.wr.send_flags = 0;
	request.sge.lkey = lkey;
	request_post(endpoint, &request);
}

static void chain_stands_up_to_the_bad_wr(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	struct request requests[4];
	struct ibv_send_wr *bad;

	for (uint64_t id = 0; id < COUNT_OF(requests); id++) {
		request_init(&requests[id], pair.sender, IBV_WR_RDMA_WRITE, id, 8);
		requests[id].wr.next = id < 3 ? &requests[id + 1].wr : NULL;
	}
	requests[2].wr.num_sge = 16;
	assert_int_equal(ibv_post_send(pair.sender->qp, &requests[0].wr, &bad), EINVAL);
	assert_ptr_equal(bad, &requests[2].wr);
	expect_success(pair.sender->send_cq, 0);
	expect_success(pair.sender->send_cq, 1);
	expect_delivery(pair.sender, pair.receiver);
	pair_close(pair);
}

static void send_slot_is_freed_only_by_polling_a_completion(void **state)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UC; type++) {
		struct pair pair = pair_open(endpoint_defaults(type));
		struct endpoint *sender = pair.sender;
		uint64_t depth = sender->options.cap.max_send_wr;

		for (int lap = 0; lap < 2; lap++) {
			for (uint64_t id = 1; id < depth; id++)
				post_unsignaled(sender, IBV_WR_RDMA_WRITE, id, sender->mr->lkey);
			let_settle();
			expect_no_wc(sender->send_cq);
			post_send(sender, IBV_WR_RDMA_WRITE, depth, 8);
			let_settle();
			assert_int_equal(try_send(sender, IBV_WR_RDMA_WRITE, 0, 8), ENOMEM);
			expect_success(sender->send_cq, depth);
		}
		pair_close(pair);
	}
}

static void unsignaled_wr_completes_only_if_it_fails_or_is_flushed(void **state)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		struct pair pair = pair_open(endpoint_defaults(type));
		struct endpoint *sender = pair.sender;

		post_recv(pair.receiver, 1, 0, KIB);
		post_unsignaled(sender, IBV_WR_SEND, 1, sender->mr->lkey);
		post_unsignaled(sender, IBV_WR_SEND, 2, sender->mr->lkey ^ 1);
		post_unsignaled(sender, IBV_WR_SEND, 3, sender->mr->lkey);
		assert_int_equal(expect_wc(sender->send_cq, 2, IBV_WC_LOC_PROT_ERR).qp_num,
		                 sender->local.qpn);
		assert_int_equal(expect_flush(sender->send_cq, 3).qp_num, sender->local.qpn);
		expect_success(pair.receiver->recv_cq, 1);
		pair_close(pair);
	}
}

static void unsignaled_success_is_not_flushed_later(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));

	post_recv(pair.receiver, 1, 0, KIB);
	post_unsignaled(pair.sender, IBV_WR_SEND, 1, pair.sender->mr->lkey);
	expect_success(pair.receiver->recv_cq, 1);
	/* This comes back behind the acknowledgement. */
	expect_delivery(pair.receiver, pair.sender);
	move_qp(pair.sender->qp, IBV_QPS_ERR);
	post_send(pair.sender, IBV_WR_SEND, 2, 0);
	expect_flush(pair.sender->send_cq, 2);
	pair_close(pair);
}

static void sq_sig_all_signals_every_wr(void **state)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_qp_init_attr init = endpoint_qp_attributes(endpoint);

	init.sq_sig_all = 1;
	require(ibv_destroy_qp(endpoint->qp) == 0);
	endpoint->qp = ibv_create_qp(endpoint->pd, &init);
	require(endpoint->qp);
	endpoint->local.qpn = endpoint->qp->qp_num;
	endpoint_bring_to(endpoint, endpoint->local, IBV_QPS_RTS);
	post_unsignaled(endpoint, IBV_WR_RDMA_WRITE, 1, endpoint->mr->lkey);
	expect_success(endpoint->send_cq, 1);
	endpoint_close(endpoint);
}

static void inline_data_is_taken_at_the_post(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	struct request request;

	pattern_fill(pair.sender->buffer, 200, 1);
	request_init(&request, pair.sender, IBV_WR_SEND, 1, 200);
	request.wr.send_flags |= IBV_SEND_INLINE;
	request_post(pair.sender, &request);
	memset(pair.sender->buffer, 0, 200);
	let_settle();
	post_recv(pair.receiver, 1, 0, 200);
	expect_success(pair.receiver->recv_cq, 1);
	expect_pattern(pair.receiver->buffer, 200, 1);
	pair_close(pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(chain_stands_up_to_the_bad_wr),
		cmocka_unit_test(send_slot_is_freed_only_by_polling_a_completion),
		cmocka_unit_test(unsignaled_wr_completes_only_if_it_fails_or_is_flushed),
		cmocka_unit_test(unsignaled_success_is_not_flushed_later),
		cmocka_unit_test(sq_sig_all_signals_every_wr),
		cmocka_unit_test(inline_data_is_taken_at_the_post),
	};

	return run_tests_apart(argc, argv, tests);
}
