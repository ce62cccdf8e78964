/* Faults that meet a QP or a CQ at an awkward moment. */
#include "driver/srq.h"
#include "support/traffic.h"

static void inject(const struct fault_rule *rule)
{
	assert_int_equal(faults_add(local->device->faults, rule, true), 0);
	rig_settle();
}

static void wrap_ring_and_inject(enum ibv_wr_opcode opcode)
{
	static const struct fault_rule rule = { .kind = FAULT_CQE_ERROR,
		                                .vendor_error = HW_ERR_TX_ATB_MSG_CONFIG };
	struct qp *qp = qp_connected(IBV_QPT_RC);

	for (uint32_t bytes = 0; bytes < 2 * qp->drv.sends.ring.memory.bytes; bytes += HW_UNIT) {
		post(qp, .id = 1, .opcode = opcode);
		rig_settle();
		expect_completions(qp->send_cq, "1");
	}
	inject(&rule);
	post(qp, .id = 2);
	rig_settle();
	expect_completions(qp->send_cq, "2:LOC_PROT");
}

/* WRITEs take the fast path, and READs the general one. */
TEST(the_first_rule_applies_to_a_qp_whose_ring_has_wrapped)
{
	wrap_ring_and_inject(IBV_WR_RDMA_WRITE);
	endpoints_start_over();
	wrap_ring_and_inject(IBV_WR_RDMA_READ);
}

TEST(no_wr_succeeds_silently_behind_one_that_is_flushed)
{
	static const struct fault_rule rule = { .kind = FAULT_CQ_ERROR };
	struct qp *qp = qp_connected(IBV_QPT_RC);

	/* The CQ is broken, so the ACK for all three comes to nothing. */
	inject(&rule);
	qp_move(qp, IBV_QPS_RESET);
	qp_move(qp->peer, IBV_QPS_RESET);
	qp_connect(qp);
	post(qp, .id = 1, .unsignaled = true);
	post(qp, .id = 2);
	post(qp, .id = 3, .unsignaled = true);
	rig_settle();
	expect_completions(qp->send_cq, "2-3:FLUSH");
}

TEST(a_late_completion_that_finds_no_room_loses_no_srq_receive)
{
	enum {
		MESSAGES = 8
	};
	struct drv_srq srq = { 0 };
	struct ibv_sge sge = { (uintptr_t)local->memory, HOST_BYTES, local->mr.key };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;
	struct ibv_srq_attr attr = { .max_wr = MESSAGES, .max_sge = 1 };
	struct qp *qp;

	local->device->strict = local->device->faults->options.strict = true;
	local->device->faults->points |= FAULTS_ON;

	struct cq *cq = cq_create(local, 2);
	struct drv_qp_init init = { IBV_QPT_RC, &cq->drv, &cq->drv, .srq = &srq };

	assert_int_equal(drv_srq_create(&local->pd, &srq, &attr), 0);
	assert_int_equal(qp_try_create(local, init, &qp), 0);
	qp_connect(qp);
	for (unsigned i = 0; i < MESSAGES; i++) {
		assert_int_equal(drv_srq_post(&srq, &wr, &bad), 0);
		post(qp->peer, .id = i + 1, .opcode = IBV_WR_SEND);
	}
	rig_run_for(5 * NS_PER_MS);
	assert_int_equal(cq->errors, 1);
	expect_completions(qp->peer->send_cq, "1-2 3:OTHER 4-8:FLUSH");
	qp_destroy(qp);
	assert_int_equal(srq.free_slots.free, 3);
	assert_int_equal(drv_srq_destroy(&srq), 0);
}

TEST(a_rule_waits_only_so_long_for_earlier_wrs_that_get_no_answer)
{
	static const struct fault_rule rule = { .kind = FAULT_QP_FATAL, .after = 1 };
	struct qp *qp = qp_unanswered();

	assert_int_equal(faults_add(local->device->faults, &rule, false), 0);
	post_requests(qp, 1, 2);
	rig_run_for(499 * NS_PER_MS);
	expect_completions(qp->send_cq, "");
	rig_run_for(2 * NS_PER_MS);
	expect_completions(qp->send_cq, "1-2:FLUSH");
}
