/* Error CQEs: whose they are, what they retire, and how the rest of the QP follows. */
#include "support/traffic.h"

TEST(a_failed_read_is_charged_to_the_send_queue)
{
	struct qp *qp = qp_connected(IBV_QPT_RC);

	post_receives(qp, 11, 12);
	post(qp, .id = 1, .opcode = IBV_WR_RDMA_READ, .bad_lkey = true);
	rig_settle();
	expect_completions(qp->send_cq, "1:LOC_PROT");
	expect_completions(qp->recv_cq, "11-12:FLUSH");
}

TEST(an_error_on_the_responders_send_queue_is_charged_to_a_receive)
{
	struct cq *cq = cq_create(local, CQ_ENTRIES);
	struct qp *qp = qp_start(qp_create_on(local, IBV_QPT_RC, cq, cq), NULL);

	post_requests(qp, 1, 1);
	post_receives(qp, 11, 11);
	host_forge_cqe(
		local, &cq->drv, qp->drv.qpn | HW_CQE_IS_SQ | HW_SQ_RESPONSES,
		(struct hw_cqe_body){ .type = HW_CQE_ERROR, .vendor_error = HW_ERR_RX_PCIE });
	expect_completions(cq, "11:FATAL 1:FLUSH");
}

TEST(sends_that_end_before_the_failing_psn_succeed)
{
	static const char *const outcomes[] = {
		"1:RETRY_EXC 2-4:FLUSH",
		"1 2:RETRY_EXC 3-4:FLUSH",
		"1-2 3:RETRY_EXC 4:FLUSH",
		"1-3 4:RETRY_EXC",
	};
	struct qp *qp = qp_create(local, IBV_QPT_RC);

	/* Four WRs of three PSNs each, with the wrap and the error at every place among them. */
	for (uint32_t before_wrap = 0; before_wrap <= 12; before_wrap++) {
		for (uint32_t failing = 0; failing < 12; failing++) {
			qp->attr.sq_psn = -before_wrap & PSN_MASK;
			qp_start(qp, NULL);
			for (unsigned id = 1; id <= 4; id++)
				post(qp, .id = id, .length = 3000);
			qp_forge_send_error(qp, psn_add(qp->attr.sq_psn, failing),
			                    HW_ERR_TX_RETRY_LIMIT_EXCEEDED);
			expect_completions(qp->send_cq, outcomes[failing / 3]);
			qp_move(qp, IBV_QPS_RESET);
		}
	}
}

TEST(the_peers_refusal_fails_the_wr_that_it_names)
{
	struct qp *qp = qp_create(local, IBV_QPT_RC);

	qp->attr.sq_psn = PSN_MASK - 1;
	qp_connect(qp);
	for (unsigned id = 1; id <= 4; id++)
		post(qp, .id = id, .bad_rkey = id == 3);
	rig_settle();
	expect_completions(qp->send_cq, "1-2 3:REM_ACCESS 4:FLUSH");
}

TEST(an_unsignaled_wr_that_fails_completes_with_its_vendor_code)
{
	struct qp *qp = qp_connected(IBV_QPT_RC);

	post(qp, .id = 1, .unsignaled = true);
	post(qp, .id = 2, .unsignaled = true, .bad_rkey = true);
	rig_settle();

	struct ibv_wc wc = poll_one(qp->send_cq);

	assert_int_equal(wc.wr_id, 2);
	assert_int_equal(wc.status, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(wc.vendor_err, 0x162);
	assert_int_equal(wc.qp_num, qp->drv.qpn);
	expect_completions(qp->send_cq, "");
}

TEST(an_error_with_no_wr_left_still_fails_the_qp)
{
	struct qp *qp = qp_unanswered();

	post_requests(qp, 1, 1);
	post_receives(qp, 11, 11);
	qp_forge_send_error(qp, 1, HW_ERR_TX_INVALID_STATE);
	expect_completions(qp->send_cq, "1");
	expect_completions(qp->recv_cq, "11:FLUSH");
	assert_int_equal(qp_state(qp), IBV_QPS_ERR);
}

TEST(a_cqe_that_outlasts_the_budget_resumes_ahead_of_all_else)
{
	for (int budget = 1; budget <= 6; budget++) {
		struct cq *cq = cq_create(local, CQ_ENTRIES);
		struct qp *failing = qp_start(qp_create_on(local, IBV_QPT_RC, cq, cq), NULL);
		struct qp *later = qp_start(qp_create_on(local, IBV_QPT_RC, cq, cq), NULL);

		post_requests(failing, 1, 5);
		post_requests(later, 11, 13);
		qp_forge_send_error(failing, 3, HW_ERR_RX_REMOTE_ACCESS_NAK);
		qp_forge_send_cqe(later, (struct hw_cqe_body){ .type = HW_CQE_PROGRESS, .psn = 2 });
		qp_move(failing, IBV_QPS_ERR);
		assert_string_equal(poll_all(cq, budget), "1-3 4:REM_ACCESS 11-13 5:FLUSH");
	}
}

TEST(the_failing_queue_flushes_behind_its_error_before_the_worker_runs)
{
	struct qp *qp = qp_unanswered();

	post_requests(qp, 1, 4);
	host_pause_service(local);
	qp_forge_send_error(qp, 1, HW_ERR_RX_REMOTE_ACCESS_NAK);
	assert_string_equal(poll_once(qp->send_cq, 8), "1 2:REM_ACCESS 3-4:FLUSH");
	host_resume_service(local);
}

static void fail_a_send_and_wait_for_receives(struct qp *qp)
{
	post_requests(qp, 1, 1);
	post_receives(qp, 11, 12);
	drv_cq_arm(&qp->recv_cq->drv, false);
	qp_forge_send_error(qp, 0, HW_ERR_RX_REMOTE_ACCESS_NAK);
	expect_completions(qp->send_cq, "1:REM_ACCESS");
	assert_int_equal(qp->recv_cq->wakeups, 1);
	expect_completions(qp->recv_cq, "11-12:FLUSH");
}

TEST(an_error_cqe_stops_the_device_and_flushes_the_other_queue)
{
	struct qp *qp = qp_unanswered();

	fail_a_send_and_wait_for_receives(qp);
	assert_int_equal(qp_state(qp), IBV_QPS_ERR);
}

static int refuse_to_modify(struct host *host, struct hw_command *command)
{
	return command->opcode == HW_MODIFY_QP ? EIO : host_true_command(host, command);
}

TEST(the_other_queue_flushes_even_if_the_device_refuses_to_stop)
{
	struct qp *qp = qp_unanswered();

	local->command = refuse_to_modify;
	fail_a_send_and_wait_for_receives(qp);
}

static unsigned drop_acks(struct sim_net *sim, unsigned from, struct packet *packet)
{
	return packet->opcode != PACKET_ACK;
}

TEST(a_send_fails_only_once_those_before_it_are_acknowledged)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ };

	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++) {
		struct qp *qp = qp_connected(IBV_QPT_RC);
		uint32_t head = qp->send_cq->drv.head;

		net.filter = drop_acks;
		post(qp, .id = 1, .unsignaled = true);
		rig_settle();
		post(qp, .id = 2, .opcode = opcodes[i], .bad_lkey = true);
		post(qp, .id = 3, .opcode = opcodes[i], .bad_lkey = true);
		net.filter = NULL;
		rig_run_for(NS_PER_S);
		expect_completions(qp->send_cq, "2:LOC_PROT 3:FLUSH");
		/* One CQE said it all. */
		assert_int_equal(qp->send_cq->drv.head, head + 1);
	}
}

TEST(an_earlier_unsignaled_datagram_is_not_blamed_for_an_error)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_UD, IBV_QPT_UC };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct qp *qp = qp_connected(types[i]);

		for (unsigned id = 1; id <= 4; id++)
			post(qp, .id = id, .opcode = IBV_WR_SEND, .unsignaled = true,
			     .bad_lkey = id == 3);
		expect_completions(qp->send_cq, "3:LOC_PROT 4:FLUSH");
	}
}

TEST(both_ends_read_as_in_error_by_the_time_the_error_is_visible)
{
	struct qp *qp = qp_connected(IBV_QPT_RC);

	host_pause_service(local);
	host_pause_service(remote);
	post(qp, .id = 1, .bad_rkey = true);
	rig_settle();
	expect_completions(qp->send_cq, "1:REM_ACCESS");
	assert_int_equal(qp_state(qp), IBV_QPS_ERR);
	assert_int_equal(qp_state(qp->peer), IBV_QPS_ERR);
	host_resume_service(local);
	host_resume_service(remote);
}

TEST(receives_flush_even_if_nobody_polls_the_failing_cq)
{
	struct qp *qp = qp_connected(IBV_QPT_RC);

	post_receives(qp, 11, 12);
	drv_cq_arm(&qp->recv_cq->drv, false);
	post(qp, .id = 1, .bad_rkey = true);
	rig_settle();
	assert_int_equal(qp->recv_cq->wakeups, 1);
	expect_completions(qp->recv_cq, "11-12:FLUSH");
	assert_int_equal(qp->events, 0);
}

TEST(a_bad_rkey_raises_an_event_at_the_responder_unless_a_receive_is_in_use)
{
	struct qp *plain = qp_connected(IBV_QPT_RC);
	struct qp *with_immediate = qp_connected(IBV_QPT_RC);

	post_receives(plain->peer, 1, 2);
	post_receives(with_immediate->peer, 1, 2);
	post(plain, .bad_rkey = true);
	post(with_immediate, .opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .bad_rkey = true);
	rig_settle();
	expect_completions(plain->peer->recv_cq, "1-2:FLUSH");
	assert_int_equal(plain->peer->events, 1);
	assert_int_equal(plain->peer->last_event, IBV_EVENT_QP_ACCESS_ERR);
	expect_completions(with_immediate->peer->recv_cq, "1:LOC_ACCESS 2:FLUSH");
	assert_int_equal(with_immediate->peer->events, 0);
}

TEST(more_reads_at_once_than_the_responder_allows_are_an_invalid_request)
{
	struct qp *qp = qp_create(local, IBV_QPT_RC);

	qp->peer = qp_create(remote, IBV_QPT_RC);
	qp->peer->attr.max_dest_rd_atomic = 2;
	qp_connect(qp);
	for (uint64_t id = 1; id <= 4; id++)
		post(qp, .id = id, .opcode = IBV_WR_RDMA_READ);
	rig_run_for(NS_PER_S);
	expect_completions(qp->send_cq, "1-2 3:REM_INV_REQ 4:FLUSH");
	assert_int_equal(qp->peer->last_event, IBV_EVENT_QP_REQ_ERR);
	assert_int_equal(qp_state(qp->peer), IBV_QPS_ERR);
}
