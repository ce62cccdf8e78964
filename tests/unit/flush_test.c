/* The software flush of a QP in error. */
#include "support/traffic.h"

TEST(a_flush_comes_after_the_devices_completions_and_within_the_budget)
{
	static const int budgets[] = { 1, 7, 200 };

	for (size_t i = 0; i < ARRAY_SIZE(budgets); i++) {
		struct cq *cq = cq_create(local, CQ_ENTRIES);
		struct qp *qp = qp_connect(qp_create_on(local, IBV_QPT_RC, cq, cq));

		local->ignores_sends = false;
		post_receives(qp, 101, 140);
		post_requests(qp, 1, 2);
		rig_settle();
		local->ignores_sends = true;
		for (unsigned id = 3; id <= 62; id++)
			post(qp, .id = id, .unsignaled = id % 2);
		qp_move(qp, IBV_QPS_ERR);
		assert_string_equal(poll_once(cq, 0), "");
		/* That is more than the CQ has room for. */
		assert_string_equal(poll_all(cq, budgets[i]), "1-2 3-62:FLUSH 101-140:FLUSH");
		assert_int_equal(cq->errors, 0);
	}
}

TEST(an_unsignaled_send_that_had_succeeded_is_not_flushed)
{
	struct qp *qp = qp_connected(IBV_QPT_RC);

	post(qp, .id = 1, .unsignaled = true);
	rig_settle();
	post(qp, .id = 2, .unsignaled = true);
	qp_move(qp, IBV_QPS_ERR);
	expect_completions(qp->send_cq, "2:FLUSH");
}

TEST(a_qp_in_error_flushes_whatever_is_posted_until_it_is_reset)
{
	struct qp *qp = qp_unanswered();

	for (unsigned round = 0; round < 3; round++) {
		post_requests(qp, 1, 2);
		post_receives(qp, 3, 4);
		if (round == 0)
			qp_move(qp, IBV_QPS_ERR);
		expect_completions(qp->send_cq, "1-2:FLUSH");
		expect_completions(qp->recv_cq, "3-4:FLUSH");
	}
	qp_move(qp, IBV_QPS_RESET);
	qp_connect(qp);
	post_requests(qp, 5, 5);
	post_receives(qp, 6, 6);
	rig_settle();
	expect_completions(qp->send_cq, "5");
	expect_completions(qp->recv_cq, "");
}

TEST(failing_a_qp_twice_harms_no_other_flush)
{
	struct cq *cq = cq_create(local, CQ_ENTRIES);
	struct qp *qps[3];

	for (unsigned i = 0; i < 3; i++) {
		qps[i] = qp_start(qp_create_on(local, IBV_QPT_RC, cq, cq), NULL);
		post_requests(qps[i], i + 1, i + 1);
		qp_move(qps[i], IBV_QPS_ERR);
	}
	qp_move(qps[0], IBV_QPS_ERR);
	expect_completions(cq, "1-3:FLUSH");
}

static struct qp *watched;
static const char *awaited;

/* This handler would deadlock if it were called under the QP's modify lock or the CQ's lock. */
static void query_poll_and_rearm(struct cq *cq)
{
	assert_int_equal(qp_state(watched), IBV_QPS_ERR);
	expect_completions(cq, awaited);
	drv_cq_arm(&cq->drv, false);
}

static void sleep_on(struct cq *cq)
{
	cq->on_wakeup = query_poll_and_rearm;
	drv_cq_arm(&cq->drv, false);
	assert_int_equal(cq->wakeups, 0);
}

TEST(a_post_to_a_qp_in_error_wakes_a_sleeper)
{
	watched = qp_unanswered();
	awaited = "1:FLUSH";
	qp_move(watched, IBV_QPS_ERR);
	sleep_on(watched->send_cq);
	sleep_on(watched->recv_cq);
	post_requests(watched, 1, 1);
	assert_int_equal(watched->send_cq->wakeups, 1);
	post_receives(watched, 1, 1);
	assert_int_equal(watched->recv_cq->wakeups, 1);
}

TEST(moving_to_error_wakes_both_cqs_outside_the_modify_lock)
{
	watched = qp_unanswered();
	awaited = "1-2:FLUSH";
	post_requests(watched, 1, 2);
	post_receives(watched, 1, 2);
	sleep_on(watched->send_cq);
	sleep_on(watched->recv_cq);
	qp_move(watched, IBV_QPS_ERR);
	assert_int_equal(watched->send_cq->wakeups, 1);
	assert_int_equal(watched->recv_cq->wakeups, 1);
}

TEST(moving_to_error_wakes_a_shared_cq_once)
{
	struct cq *cq = cq_create(local, CQ_ENTRIES);

	watched = qp_start(qp_create_on(local, IBV_QPT_RC, cq, cq), NULL);
	awaited = "1-4:FLUSH";
	post_receives(watched, 3, 4);
	post_requests(watched, 1, 2);
	sleep_on(cq);
	qp_move(watched, IBV_QPS_ERR);
	assert_int_equal(cq->wakeups, 1);
}

TEST(a_datagram_send_error_flushes_only_the_sends_until_they_resume)
{
	struct qp *qp = qp_connected(IBV_QPT_UD);

	post_receives(qp, 11, 11);
	post(qp, .id = 1, .opcode = IBV_WR_SEND, .bad_lkey = true);
	post_requests(qp, 2, 2);
	post_requests(qp->peer, 1, 1);
	rig_settle();
	assert_int_equal(qp_state(qp), IBV_QPS_SQE);
	expect_completions(qp->recv_cq, "11");

	qp_move(qp, IBV_QPS_RTS);
	post_requests(qp, 3, 3);
	rig_settle();
	expect_completions(qp->send_cq, "1:LOC_PROT 2:FLUSH 3");
	assert_int_equal(qp_state(qp), IBV_QPS_RTS);
}
