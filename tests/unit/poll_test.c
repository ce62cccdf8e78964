/* Turning CQEs into WCs, both for correct CQEs and for duplicate or garbage ones. */
#include <endian.h>

#include "support/traffic.h"

TEST(a_completion_holds_what_the_device_said_and_nothing_stale)
{
	struct qp *qp = qp_connected(IBV_QPT_UD);
	struct ibv_wc wanted, got;

	memset(&wanted, 0, sizeof(wanted));
	wanted.wr_id = 7;
	wanted.opcode = IBV_WC_RECV;
	wanted.byte_len = HW_GRH_BYTES + 100;
	wanted.imm_data = htobe32(0x01020304);
	wanted.qp_num = qp->drv.qpn;
	wanted.src_qp = qp->peer->drv.qpn;
	wanted.wc_flags = IBV_WC_GRH | IBV_WC_WITH_IMM;
	wanted.sl = HW_NETWORK_IPV4;

	post_receives(qp, 7, 7);
	post(qp->peer, .opcode = IBV_WR_SEND_WITH_IMM, .length = 100, .value = 0x01020304);
	rig_settle();
	memset(&got, 0xa5, sizeof(got));
	assert_int_equal(drv_cq_poll(&qp->recv_cq->drv, 1, &got), 1);
	assert_memory_equal(&got, &wanted, sizeof(got));
}

/* What poll never touches cannot make it slower. */
TEST(polling_touches_no_qp_that_is_idle_or_fully_flushed)
{
	struct cq *cq = cq_create(local, CQ_ENTRIES);
	struct qp *busy = qp_connect(qp_create_on(local, IBV_QPT_RC, cq, cq));
	struct qp *idle[1000];

	for (size_t i = 0; i < ARRAY_SIZE(idle); i++) {
		idle[i] = qp_start(qp_create_on(local, IBV_QPT_RC, cq, cq), NULL);
		post_receives(idle[i], 1, 1);
		if (i % 2) {
			qp_move(idle[i], IBV_QPS_ERR);
			expect_completions(cq, "1:FLUSH");
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(idle); i++)
		qp_hide(idle[i], true);
	expect_completions(cq, "");
	post_requests(busy, 1, 3);
	rig_settle();
	expect_completions(cq, "1-3");
	for (size_t i = 0; i < ARRAY_SIZE(idle); i++)
		qp_hide(idle[i], false);
}

static void forge_receive(struct qp *qp, uint32_t queue, uint8_t type, uint32_t position)
{
	host_forge_cqe(local, &qp->recv_cq->drv, queue,
	               (struct hw_cqe_body){ .type = type, .wqe = position });
}

static void expect_receive_still_waits(struct qp *qp)
{
	expect_completions(qp->recv_cq, "");
	post(qp->peer, .opcode = IBV_WR_SEND, .unsignaled = true);
	rig_settle();
	expect_completions(qp->recv_cq, "500");
}

TEST(a_receive_cqe_that_is_repeated_or_a_lap_old_is_dropped)
{
	struct qp *qp = qp_connected(IBV_QPT_UD);
	const struct drv_ring *ring = &qp->drv.receives.ring;
	uint32_t latest = 0;

	while (ring->position < ring->memory.bytes) {
		latest = ring->position;
		post_receives(qp, 1, 1);
		post_requests(qp->peer, 1, 1);
		rig_settle();
		expect_completions(qp->recv_cq, "1");
		expect_completions(qp->peer->send_cq, "1");
	}
	post_receives(qp, 500, 500);
	forge_receive(qp, qp->drv.qpn, HW_CQE_DATAGRAM, latest);
	forge_receive(qp, qp->drv.qpn, HW_CQE_DATAGRAM, 0);
	expect_receive_still_waits(qp);
}

TEST(a_cqe_of_an_unknown_type_or_for_an_unknown_queue_is_dropped)
{
	struct qp *qp = qp_connected(IBV_QPT_UD);
	struct qp *elsewhere = qp_connected(IBV_QPT_UD);

	post_receives(qp, 500, 500);
	post_receives(elsewhere, 500, 500);
	forge_receive(qp, qp->drv.qpn, HW_CQE_NOP, 0);
	forge_receive(qp, qp->drv.qpn, 99, 0);
	forge_receive(qp, qp->drv.qpn | HW_RQ_RESPONSE_BUFFERS, HW_CQE_DATAGRAM, 0);
	forge_receive(qp, qp->drv.qpn + 400, HW_CQE_DATAGRAM, 0);
	forge_receive(qp, 0, HW_CQE_DATAGRAM, 0);
	forge_receive(qp, elsewhere->drv.qpn, HW_CQE_DATAGRAM, 0);
	expect_receive_still_waits(qp);
	expect_receive_still_waits(elsewhere);
}

static void forge_send(struct qp *qp, uint32_t position)
{
	qp_forge_send_cqe(qp, (struct hw_cqe_body){ .type = HW_CQE_DATAGRAM, .wqe = position });
}

TEST(a_send_cqe_that_matches_no_wr_that_is_due_retires_nothing)
{
	struct qp *qp = qp_connected(IBV_QPT_UD);
	uint32_t positions[6];

	local->ignores_sends = true;
	for (unsigned id = 1; id <= 5; id++) {
		positions[id] = qp->drv.sends.ring.position;
		post(qp, .id = id, .opcode = IBV_WR_SEND, .unsignaled = id <= 3);
	}
	forge_send(qp, positions[4] + HW_UNIT);
	forge_send(qp, positions[4] + qp->drv.sends.ring.memory.bytes);
	forge_send(qp, positions[5]);
	expect_completions(qp->send_cq, "");
	assert_int_equal(qp->drv.sends.consumer, 0);

	forge_send(qp, positions[4]);
	forge_send(qp, positions[4]);
	expect_completions(qp->send_cq, "4");
	assert_int_equal(qp->drv.sends.consumer, 4);
}

TEST(progress_to_a_psn_that_is_not_outstanding_retires_nothing)
{
	struct qp *qp = qp_unanswered();
	static const uint32_t psns[] = { 3, 1000, PSN_HALF, PSN_MASK - 1 };

	post_requests(qp, 1, 3);
	for (size_t i = 0; i < ARRAY_SIZE(psns); i++)
		qp_forge_send_cqe(qp,
		                  (struct hw_cqe_body){ .type = HW_CQE_PROGRESS, .psn = psns[i] });
	expect_completions(qp->send_cq, "");
	qp_forge_send_cqe(qp, (struct hw_cqe_body){ .type = HW_CQE_PROGRESS, .psn = 1 });
	expect_completions(qp->send_cq, "1-2");
}

TEST(completions_before_a_corrupt_entry_are_returned_ahead_of_the_error)
{
	struct qp *qp = qp_connected(IBV_QPT_UD);
	struct drv_cq *cq = &qp->send_cq->drv;
	struct ibv_wc wc;

	post_requests(qp, 1, 4);
	drv_cq_entry(cq, cq->head + 2)->queue_and_owner += 3U << HW_OWNER_SHIFT;
	assert_string_equal(poll_once(qp->send_cq, 8), "1-2");
	assert_int_equal(drv_cq_poll(cq, 1, &wc), -EOVERFLOW);
}
