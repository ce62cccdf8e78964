/*
 * QPs that have been lent to an annex. The simulated network takes time and an annex does not, so a
 * WR that completes with no rig_settle() was served there.
 */
#include "runtime/function.h"
#include "support/race.h"
#include "support/traffic.h"

static struct qp *qp;

static struct qp *loopback_pair(enum ibv_qp_type type)
{
	struct qp *one = qp_create(local, type);

	one->peer = qp_create(local, type);
	return qp_connect(one);
}

static bool is_lent(const struct qp *which)
{
	return host_has_lent(local, which->drv.qpn);
}

static void lend_a_pair(void)
{
	qp = loopback_pair(IBV_QPT_RC);
	assert_true(host_lend(local, qp->drv.qpn));
}

TEST(an_annex_serves_every_operation_while_the_device_is_taken)
{
	lend_a_pair();
	host_lock_device(local);
	post_receives(qp->peer, 1, 1);
	post(qp, .id = 1, .length = HOST_BYTES);
	post(qp, .id = 2, .opcode = IBV_WR_SEND);
	post(qp, .id = 3, .opcode = IBV_WR_RDMA_READ, .length = HOST_BYTES);
	post(qp->peer, .id = 4, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD);
	expect_completions(qp->send_cq, "1-3");
	expect_completions(qp->peer->recv_cq, "1");
	expect_completions(qp->peer->send_cq, "4");
	host_unlock_device(local);
	assert_true(is_lent(qp));
}

TEST(a_qp_is_lent_with_all_that_share_its_cqs)
{
	struct qp *one = loopback_pair(IBV_QPT_RC);
	struct qp *other = qp_create_on(local, IBV_QPT_RC, one->peer->recv_cq, one->peer->recv_cq);
	struct qp *stranger = loopback_pair(IBV_QPT_RC);

	other->peer = qp_create(local, IBV_QPT_RC);
	qp_connect(other);
	assert_true(host_lend(local, one->drv.qpn));
	assert_true(is_lent(one->peer) && is_lent(other) && is_lent(other->peer));
	assert_false(is_lent(stranger));
}

TEST(only_an_idle_rc_circle_within_the_device_is_lent)
{
	struct qp *busy = loopback_pair(IBV_QPT_RC);
	struct qp *armed = loopback_pair(IBV_QPT_RC);
	struct qp *mixed = loopback_pair(IBV_QPT_RC);
	struct qp *unreliable = loopback_pair(IBV_QPT_UC);

	qp_connect(qp_create_on(local, IBV_QPT_RC, mixed->recv_cq, mixed->recv_cq));
	drv_cq_arm(&armed->peer->recv_cq->drv, false);
	post(busy->peer, .id = 1);
	assert_false(host_lend(local, busy->drv.qpn));
	assert_false(host_lend(local, armed->drv.qpn));
	assert_false(host_lend(local, mixed->drv.qpn));
	assert_false(host_lend(local, unreliable->drv.qpn));
	rig_settle();
	assert_true(host_lend(local, busy->drv.qpn));
}

TEST(nothing_is_lent_while_a_wr_could_change_a_key_or_need_the_devices_lock)
{
	struct drv_mr window, skewed;

	qp = loopback_pair(IBV_QPT_RC);
	assert_int_equal(drv_mw_create(&local->pd, &window, IBV_MW_TYPE_2), 0);
	assert_false(host_lend(local, qp->drv.qpn));
	drv_mr_destroy(&window);
	assert_true(host_lend(local, qp->drv.qpn));
	assert_int_equal(drv_mr_create(&local->pd, &skewed, local->memory + 1, 8, 0,
	                               IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC),
	                 0);
	assert_false(host_lend(local, qp->drv.qpn));
	drv_mr_destroy(&skewed);
}

TEST(a_lent_qp_cannot_use_a_region_that_is_gone)
{
	struct drv_mr mr;
	struct request request;
	struct ibv_send_wr *bad;

	assert_int_equal(drv_mr_create(&local->pd, &mr, local->memory, 8, (uintptr_t)local->memory,
	                               IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
	                 0);
	lend_a_pair();
	request_init(&request, qp, (struct operation){ .id = 1 });
	request.wr.wr.rdma.rkey = mr.key;
	drv_mr_destroy(&mr);
	assert_false(is_lent(qp));
	assert_int_equal(drv_qp_post_send(&qp->drv, &request.wr, &bad), 0);
	rig_settle();
	expect_completions(qp->send_cq, "1:REM_ACCESS");
}

TEST(a_failure_in_an_annex_raises_its_events)
{
	lend_a_pair();
	post_receives(qp->peer, 1, 1);
	post(qp, .id = 1, .bad_rkey = true);
	assert_int_equal(qp->peer->last_event, IBV_EVENT_QP_ACCESS_ERR);
	expect_completions(qp->send_cq, "1:REM_ACCESS");
	expect_completions(qp->peer->recv_cq, "1:FLUSH");
}

TEST(a_send_that_finds_no_receive_in_an_annex_is_retried)
{
	lend_a_pair();
	post(qp, .id = 1, .opcode = IBV_WR_SEND);
	post_receives(qp->peer, 1, 1);
	rig_run_for(5 * NS_PER_MS);
	expect_completions(qp->send_cq, "1");
	expect_completions(qp->peer->recv_cq, "1");
}

TEST(the_device_finishes_a_post_that_is_too_long_for_an_annex)
{
	struct request requests[8];
	struct ibv_send_wr *bad;

	for (int reads = 0; reads < 2; reads++) {
		lend_a_pair();
		for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
			request_init(&requests[i], qp,
			             (struct operation){ .id = i + 1,
			                                 .opcode = reads ? IBV_WR_RDMA_READ
			                                                 : IBV_WR_RDMA_WRITE,
			                                 .length = HOST_BYTES });
			requests[i].wr.next =
				i + 1 < ARRAY_SIZE(requests) ? &requests[i + 1].wr : NULL;
		}
		assert_int_equal(drv_qp_post_send(&qp->drv, &requests[0].wr, &bad), 0);
		assert_false(is_lent(qp));
		rig_settle();
		expect_completions(qp->send_cq, "1-8");
	}
}

TEST(arming_a_lent_cq_recalls_it)
{
	lend_a_pair();
	drv_cq_arm(&qp->send_cq->drv, false);
	assert_false(is_lent(qp));
	post(qp, .id = 1);
	rig_settle();
	assert_int_equal(qp->send_cq->wakeups, 1);
}

TEST(a_packet_from_outside_recalls_a_lent_qp)
{
	lend_a_pair();
	rig_send_packet(
		local,
		&(struct packet){ .opcode = PACKET_ACK, .mtu_log2 = 8, .dest_qpn = qp->drv.qpn });
	rig_settle();
	assert_false(is_lent(qp));
}

TEST(a_rule_applies_to_the_very_next_wr_of_a_lent_qp)
{
	static const struct fault_rule rule = { .kind = FAULT_CQE_ERROR,
		                                .vendor_error = HW_ERR_TX_ATB_MSG_CONFIG };

	lend_a_pair();
	assert_int_equal(faults_add(local->device->faults, &rule, false), 0);
	post(qp, .id = 1);
	rig_settle();
	expect_completions(qp->send_cq, "1:LOC_PROT");
	assert_false(host_lend(local, loopback_pair(IBV_QPT_RC)->drv.qpn));
}

TEST(an_injected_fault_finds_a_lent_qp)
{
	static const struct fault_rule rule = { .kind = FAULT_QP_FATAL };

	lend_a_pair();
	assert_int_equal(faults_add(local->device->faults, &rule, true), 0);
	rig_settle();
	assert_int_equal(qp->last_event, IBV_EVENT_QP_FATAL);
}

TEST(a_process_that_exits_recalls_what_is_lent)
{
	lend_a_pair();
	function_quiesce(local->device);
	assert_false(is_lent(qp));
}

static void post_one(void)
{
	post(qp, .id = 1);
}

static void recall(void)
{
	qp_state(qp->peer);
}

static void lend(void)
{
	host_lend(local, qp->drv.qpn);
}

TEST(a_post_that_races_a_loan_or_a_recall_completes)
{
	for (int order = 0; order < 4; order++) {
		void (*move)(void) = order / 2 ? recall : lend;

		for (struct sweep sweep = { 0 }; !sweep.is_over;) {
			endpoints_start_over();
			qp = loopback_pair(IBV_QPT_RC);
			if (move == recall)
				lend();
			race_next(&sweep, order % 2 ? move : post_one, order % 2 ? post_one : move);
			rig_settle();
			expect_completions(qp->send_cq, "1");
		}
	}
}
