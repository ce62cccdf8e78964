/* What posting accepts, and when its room comes back. */
#include "support/traffic.h"

TEST(a_bad_send_ends_its_chain_and_those_before_it_start)
{
	struct qp *qp = qp_connected(IBV_QPT_RC);
	struct request chain[5];
	struct ibv_send_wr *bad = NULL;

	for (unsigned i = 0; i < 5; i++) {
		request_init(&chain[i], qp, (struct operation){ .id = i + 1 });
		chain[i].wr.next = i < 4 ? &chain[i + 1].wr : NULL;
	}
	chain[2].wr.num_sge = HW_MAX_SGE + 1;
	assert_int_equal(drv_qp_post_send(&qp->drv, &chain[0].wr, &bad), EINVAL);
	assert_ptr_equal(bad, &chain[2].wr);
	assert_int_equal(local->send_doorbells, 1);
	rig_settle();
	expect_completions(qp->send_cq, "1-2");
}

TEST(a_bad_receive_ends_its_chain_and_those_before_it_stand)
{
	struct qp *qp = qp_connected(IBV_QPT_UD);
	struct ibv_sge sge = { (uintptr_t)local->memory, 64, local->mr.key };
	struct ibv_recv_wr chain[5];
	struct ibv_recv_wr *bad = NULL;

	for (unsigned i = 0; i < 5; i++)
		chain[i] = (struct ibv_recv_wr){ i + 1, i < 4 ? &chain[i + 1] : NULL, &sge, 1 };
	chain[2].num_sge = HW_MAX_SGE + 1;
	assert_int_equal(drv_qp_post_recv(&qp->drv, chain, &bad), EINVAL);
	assert_ptr_equal(bad, &chain[2]);
	/* The list is the program's again as soon as the call returns. */
	sge = (struct ibv_sge){ 0 };
	post_requests(qp->peer, 1, 5);
	rig_settle();
	expect_completions(qp->recv_cq, "1-2");
}

TEST(a_later_completion_retires_unsignaled_sends_without_a_wc)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_UD, IBV_QPT_UC, IBV_QPT_RC };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct qp *qp = qp_connected(types[i]);
		enum ibv_wr_opcode opcode =
			types[i] == IBV_QPT_UD ? IBV_WR_SEND : IBV_WR_RDMA_WRITE;

		for (uint64_t id = 1; id <= 10 * QP_DEPTH; id++) {
			post(qp, .id = id, .opcode = opcode, .unsignaled = id % 8 != 0);
			if (id % 8 == 0) {
				rig_settle();
				assert_int_equal(poll_one(qp->send_cq).wr_id, id);
			}
		}
		expect_completions(qp->send_cq, "");
	}
}

TEST(sends_that_are_never_signaled_fill_the_queue)
{
	struct qp *qp = qp_connected(IBV_QPT_UD);

	for (unsigned i = 0; i < QP_DEPTH; i++)
		post(qp, .opcode = IBV_WR_SEND, .unsignaled = true);
	rig_settle();
	expect_completions(qp->send_cq, "");
	assert_int_equal(try_post(qp, (struct operation){ .opcode = IBV_WR_SEND }), ENOMEM);
	assert_int_equal(qp_state(qp), IBV_QPS_RTS);
}
