/* An armed CQ is woken whenever a completion is ready. */
#include "support/traffic.h"

/* A UD send completes as it is posted. */
static struct qp *sender_on(struct cq *cq)
{
	return qp_start(qp_create_on(local, IBV_QPT_UD, cq, cq), NULL);
}

TEST(the_device_drops_a_cq_doorbell_that_repeats_the_last)
{
	struct cq *cq = cq_create(local, CQ_ENTRIES);
	struct drv_cq *drv = &cq->drv;
	static const struct {
		uint32_t index;
		unsigned wakeups;
	} rings[] = { { 0, 1 }, { 0, 1 }, { 1, 2 }, { 1, 2 }, { 0, 3 } };

	post_requests(sender_on(cq), 1, 2);
	for (size_t i = 0; i < ARRAY_SIZE(rings); i++) {
		drv->arm = DRV_ARMED_FOR_ANY;
		drv_doorbell(local->device, HW_DOORBELL_CQ,
		             hw_index_doorbell(drv->id, drv->head + rings[i].index, drv->count) |
		                     HW_DOORBELL_ARM);
		rig_settle();
		assert_int_equal(cq->wakeups, rings[i].wakeups);
	}
}

TEST(arming_again_without_polling_wakes_for_the_next_completion)
{
	struct cq *cq = cq_create(local, CQ_ENTRIES);
	struct qp *qp = sender_on(cq);

	for (unsigned id = 1; id <= 3; id++) {
		drv_cq_arm(&cq->drv, false);
		assert_int_equal(cq->wakeups, id - 1);
		post_requests(qp, id, id);
		assert_int_equal(cq->wakeups, id);
	}
}

TEST(arming_an_empty_cq_twice_wakes_once_for_the_first_completion)
{
	struct cq *cq = cq_create(local, CQ_ENTRIES);
	struct qp *qp = sender_on(cq);

	drv_cq_arm(&cq->drv, false);
	drv_cq_arm(&cq->drv, false);
	assert_int_equal(cq->wakeups, 0);
	for (unsigned id = 1; id <= 2; id++) {
		post_requests(qp, id, id);
		assert_int_equal(cq->wakeups, 1);
	}
}

TEST(arming_after_a_flush_woke_the_cq_still_wakes_for_the_next_entry)
{
	struct cq *cq = cq_create(local, CQ_ENTRIES);
	struct qp *failed = sender_on(cq);

	drv_cq_arm(&cq->drv, false);
	post_receives(failed, 1, 1);
	qp_move(failed, IBV_QPS_ERR);
	expect_completions(cq, "1:FLUSH");
	drv_cq_arm(&cq->drv, false);
	assert_int_equal(cq->wakeups, 1);
	post_requests(sender_on(cq), 2, 2);
	assert_int_equal(cq->wakeups, 2);
}

TEST(arming_works_after_any_whole_number_of_laps)
{
	for (unsigned laps = 1; laps <= 2 * HW_OWNER_LAPS; laps++) {
		struct cq *cq = cq_create(local, CQ_ENTRIES);
		struct qp *qp = sender_on(cq);

		drv_cq_arm(&cq->drv, false);
		for (unsigned id = 0; id < laps * cq->drv.count; id++) {
			post_requests(qp, id, id);
			assert_int_equal(poll_one(cq).wr_id, id);
		}
		drv_cq_arm(&cq->drv, false);
		assert_int_equal(cq->wakeups, 1);
		post_requests(qp, 1, 1);
		assert_int_equal(cq->wakeups, 2);
	}
}

TEST(a_cq_holds_exactly_as_many_entries_as_it_reports)
{
	struct cq *cq = cq_create(local, 100);

	assert_int_equal(cq->drv.capacity, 128);
	post_requests(sender_on(cq), 1, 128);
	assert_int_equal(cq->errors, 0);
	post_requests(sender_on(cq), 129, 129);
	assert_int_equal(cq->errors, 1);
	expect_completions(cq, "1-128 129:FLUSH");
}

TEST(arming_with_wrs_left_to_flush_wakes_at_once)
{
	struct qp *qp = qp_unanswered();

	post_receives(qp, 1, 10);
	qp_move(qp, IBV_QPS_ERR);
	assert_string_equal(poll_once(qp->recv_cq, 1), "1:FLUSH");
	drv_cq_arm(&qp->recv_cq->drv, true);
	assert_int_equal(qp->recv_cq->wakeups, 1);

	expect_completions(qp->recv_cq, "2-10:FLUSH");
	drv_cq_arm(&qp->recv_cq->drv, false);
	assert_int_equal(qp->recv_cq->wakeups, 1);
}

TEST(arming_with_a_cqe_half_polled_wakes_at_once)
{
	struct qp *qp = qp_unanswered();

	post_requests(qp, 1, 3);
	qp_forge_send_cqe(qp, (struct hw_cqe_body){ .type = HW_CQE_PROGRESS, .psn = 2 });
	assert_string_equal(poll_once(qp->send_cq, 1), "1");
	drv_cq_arm(&qp->send_cq->drv, false);
	assert_int_equal(qp->send_cq->wakeups, 1);
}

static void receive_one(struct qp *qp, bool solicited)
{
	post_receives(qp, 1, 1);
	post(qp->peer, .opcode = IBV_WR_SEND, .solicited = solicited);
	rig_settle();
}

TEST(a_solicited_only_arm_sleeps_through_other_messages)
{
	struct qp *qp = qp_connected(IBV_QPT_RC);

	drv_cq_arm(&qp->recv_cq->drv, true);
	receive_one(qp, false);
	assert_int_equal(qp->recv_cq->wakeups, 0);
	receive_one(qp, true);
	assert_int_equal(qp->recv_cq->wakeups, 1);
}

TEST(an_arm_can_be_widened_but_not_narrowed)
{
	for (int wide_first = 0; wide_first < 2; wide_first++) {
		struct qp *qp = qp_connected(IBV_QPT_RC);

		drv_cq_arm(&qp->recv_cq->drv, !wide_first);
		drv_cq_arm(&qp->recv_cq->drv, wide_first);
		receive_one(qp, false);
		assert_int_equal(qp->recv_cq->wakeups, 1);
	}
}

TEST(events_wait_while_the_eq_is_full)
{
	struct cq *cqs[1500]; /* more than an EQ holds */

	host_pause_service(local);
	for (size_t i = 0; i < ARRAY_SIZE(cqs); i++) {
		cqs[i] = cq_create(local, CQ_ENTRIES);
		drv_cq_arm(&cqs[i]->drv, false);
		host_forge_cqe(local, &cqs[i]->drv, 0, (struct hw_cqe_body){ .type = HW_CQE_NOP });
	}
	host_resume_service(local);
	assert_int_equal(cqs[ARRAY_SIZE(cqs) - 1]->wakeups, 0);
	rig_settle();
	for (size_t i = 0; i < ARRAY_SIZE(cqs); i++)
		assert_int_equal(cqs[i]->wakeups, 1);
}
