/* Binds and invalidates have a ring of their own, and still keep their place among the sends. */
#include "support/traffic.h"

enum {
	NOBODYS_KEY = 0x7fffff00
};

static unsigned packets;

static void post_wr(struct qp *qp, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	assert_int_equal(drv_qp_post_send(&qp->drv, wr, &bad), 0);
}

/* With no length, a bind of type 1 needs no region. */
static void post_bind(struct qp *qp, uint64_t id, unsigned flags, uint32_t window_key)
{
	struct ibv_mw window = { .handle = window_key, .type = IBV_MW_TYPE_1 };
	struct ibv_send_wr wr = { .wr_id = id,
		                  .opcode = IBV_WR_BIND_MW,
		                  .send_flags = flags,
		                  .bind_mw = { .mw = &window, .rkey = window_key } };

	assert_int_equal(drv_qp_bind_type_1(&qp->drv, &wr), 0);
}

static void post_bad_invalidate(struct qp *qp, uint64_t id)
{
	post_wr(qp, &(struct ibv_send_wr){ .wr_id = id,
	                                   .opcode = IBV_WR_LOCAL_INV,
	                                   .invalidate_rkey = NOBODYS_KEY });
}

static void post_fenced(struct qp *qp, struct operation operation)
{
	struct request request;

	request_init(&request, qp, operation);
	request.wr.send_flags |= IBV_SEND_FENCE;
	post_wr(qp, &request.wr);
}

static struct drv_mr window_create(void)
{
	struct drv_mr window;

	assert_int_equal(drv_mw_create(&local->pd, &window, IBV_MW_TYPE_1), 0);
	return window;
}

static unsigned count_requests(struct sim_net *network, unsigned from, struct packet *packet)
{
	packets += packet_is_request(packet);
	return 1;
}

static void start_counting(void)
{
	packets = 0;
	net.filter = count_requests;
}

TEST(a_bind_before_a_fenced_send_that_fails_has_succeeded)
{
	struct qp *qp = qp_connected(IBV_QPT_RC);
	struct drv_mr window = window_create();

	post_bind(qp, 1, 0, window.key);
	post_fenced(qp, (struct operation){ .id = 2, .bad_rkey = true });
	post_bind(qp, 3, 0, window.key);
	rig_settle();
	expect_completions(qp->send_cq, "2:REM_ACCESS 3:FLUSH");
	drv_mr_destroy(&window);
}

TEST(an_invalidate_that_fails_takes_the_blame_and_stops_the_qp)
{
	struct qp *qp = qp_connected(IBV_QPT_RC);

	post_receives(qp, 11, 11);
	post(qp, .id = 1, .unsignaled = true);
	post_bad_invalidate(qp, 2);
	post(qp, .id = 3);
	rig_settle();
	expect_completions(qp->send_cq, "2:MW_BIND 3:FLUSH");
	expect_completions(qp->recv_cq, "11:FLUSH");
}

TEST(a_bind_that_fails_has_a_status_of_its_own)
{
	struct qp *qp = qp_connected(IBV_QPT_RC);

	post_bind(qp, 1, 0, NOBODYS_KEY);
	assert_int_equal(poll_one(qp->send_cq).status, IBV_WC_MW_BIND_ERR);
}

TEST(a_memory_operation_waits_for_the_requests_before_it)
{
	struct qp *qp = qp_unanswered();

	post(qp, .id = 1, .unsignaled = true);
	post_bad_invalidate(qp, 2);
	rig_settle();
	expect_completions(qp->send_cq, "");
	assert_int_equal(qp_state(qp), IBV_QPS_RTS);
}

TEST(a_request_waits_for_the_memory_operation_before_it)
{
	struct qp *qp = qp_connected(IBV_QPT_RC);

	start_counting();
	post(qp, .id = 1);
	post_bad_invalidate(qp, 2);
	post(qp, .id = 3);
	rig_settle();
	assert_int_equal(packets, 1);
}

TEST(a_fenced_request_waits_for_the_reads_before_it)
{
	struct qp *qp = qp_connected(IBV_QPT_RC);

	start_counting();
	post(qp, .id = 1, .opcode = IBV_WR_RDMA_READ);
	post_fenced(qp, (struct operation){ .id = 2 });
	assert_int_equal(packets, 1);
	rig_settle();
	expect_completions(qp->send_cq, "1-2");
}

TEST(a_wr_with_an_injected_error_fails_though_a_memory_operation_waits_behind_it)
{
	static const struct fault_rule rule = { .kind = FAULT_CQE_ERROR,
		                                .vendor_error = HW_ERR_TX_ATB_MSG_CONFIG,
		                                .delivered = FAULT_DELIVERED_ALL };
	struct qp *qp = qp_connected(IBV_QPT_RC);

	assert_int_equal(faults_add(local->device->faults, &rule, true), 0);
	post(qp, .id = 1);
	post_bad_invalidate(qp, 2);
	rig_settle();
	expect_completions(qp->send_cq, "1:LOC_PROT 2:FLUSH");
}
