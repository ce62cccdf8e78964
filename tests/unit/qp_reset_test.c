/* An error from before a move to RESET, or from before leaving SQE, never affects later WRs. */
#include "driver/srq.h"
#include "support/race.h"
#include "support/traffic.h"

static struct qp *qp;

static void reset(void)
{
	qp_move(qp, IBV_QPS_RESET);
}

/* Uses the same PSNs and ring positions as before the reset. */
static void reconnect(void)
{
	qp_move(qp->peer, IBV_QPS_RESET);
	qp_connect(qp);
}

static void expect_healthy(void)
{
	post_receives(qp, 31, 32);
	post_requests(qp, 21, 24);
	post(qp->peer, .opcode = IBV_WR_SEND, .unsignaled = true);
	rig_settle();
	expect_completions(qp->send_cq, "21-24");
	expect_completions(qp->recv_cq, "31");
	assert_int_equal(qp_state(qp), IBV_QPS_RTS);
}

static void fail_the_third_of_four(void)
{
	qp = qp_connected(IBV_QPT_RC);
	post_receives(qp, 11, 12);
	for (unsigned id = 1; id <= 4; id++)
		post(qp, .id = id, .bad_rkey = id == 3);
	rig_settle();
}

static void poll_both_cqs(void)
{
	const char *sends = poll_once(qp->send_cq, 8);

	if (*sends)
		assert_string_equal(sends, "1-2 3:REM_ACCESS 4:FLUSH");

	const char *receives = poll_once(qp->recv_cq, 8);

	if (*receives)
		assert_string_equal(receives, "11-12:FLUSH");
}

static void sweep_against_pollers(void (*first)(void), void (*second)(void))
{
	for (struct sweep sweep = { 0 }; !sweep.is_over;) {
		fail_the_third_of_four();
		race_next(&sweep, first, second);
		expect_completions(qp->send_cq, "");
		expect_completions(qp->recv_cq, "");
		reconnect();
		expect_healthy();
	}
}

TEST(a_poller_sees_a_queue_wholly_before_or_after_its_reset)
{
	sweep_against_pollers(reset, poll_both_cqs);
	sweep_against_pollers(poll_both_cqs, reset);
}

static struct drv_queue *polled_queue;

static void stay_inside_poll(void)
{
	lock_acquire(&polled_queue->cq->lock);
	race_yield();
	assert_int_equal(polled_queue->producer, 2);
	lock_release(&polled_queue->cq->lock);
}

TEST(reset_empties_each_queue_under_the_lock_of_its_own_cq)
{
	for (int sends = 0; sends < 2; sends++) {
		qp = qp_unanswered();
		polled_queue = sends ? &qp->drv.sends : &qp->drv.receives;
		post_requests(qp, 1, 2);
		post_receives(qp, 11, 12);
		race(stay_inside_poll, reset);
		assert_int_equal(polled_queue->producer, 0);
	}
}

TEST(reset_cancels_a_move_to_error_that_has_not_run_yet)
{
	host_pause_service(local);
	fail_the_third_of_four();
	expect_completions(qp->send_cq, "1-2 3:REM_ACCESS 4:FLUSH");
	reset();
	reconnect();
	host_resume_service(local);
	expect_healthy();
}

TEST(reset_discards_an_error_that_was_never_polled)
{
	fail_the_third_of_four();
	reset();
	reconnect();
	expect_healthy();
}

TEST(reset_discards_an_error_that_was_half_polled)
{
	fail_the_third_of_four();
	assert_string_equal(poll_once(qp->send_cq, 1), "1");
	reset();
	reconnect();
	expect_healthy();
}

TEST(reset_keeps_the_cqes_of_others_and_gives_its_own_room_back)
{
	struct cq *cq = cq_create(local, CQ_ENTRIES);
	struct qp *other = qp_start(qp_create_on(local, IBV_QPT_UD, cq, cq), NULL);

	qp = qp_start(qp_create_on(local, IBV_QPT_UD, cq, cq), NULL);
	/* So that the entries lie across the ring's end. */
	post_requests(other, 1, 20);
	expect_completions(cq, "1-20");
	for (unsigned id = 1; id <= CQ_ENTRIES / 2; id++) {
		post_requests(other, id, id);
		post_requests(qp, 100, 100);
	}
	reset();
	post_requests(other, CQ_ENTRIES / 2 + 1, CQ_ENTRIES);
	expect_completions(cq, "1-64");
	assert_int_equal(cq->errors, 0);
}

static unsigned fill(struct drv_srq *srq)
{
	struct ibv_sge sge = { (uintptr_t)local->memory, HOST_BYTES, local->mr.key };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 };
	struct ibv_recv_wr *bad;
	unsigned count = 0;

	while (drv_srq_post(srq, &wr, &bad) == 0)
		count++;
	return count;
}

static unsigned lose_last_packets_of_long_sends(struct sim_net *sim, unsigned from,
                                                struct packet *packet)
{
	return packet->opcode != PACKET_SEND || (packet->flags & PACKET_FIRST);
}

TEST(reset_gives_the_srq_back_the_room_of_receives_that_it_discards)
{
	struct drv_srq srq = { 0 };
	struct cq *cq = cq_create(local, CQ_ENTRIES);
	struct drv_qp_init init = { IBV_QPT_RC, &cq->drv, &cq->drv, .srq = &srq };

	assert_int_equal(drv_srq_create(&local->pd, &srq, &(struct ibv_srq_attr){ .max_wr = 4 }),
	                 0);
	assert_int_equal(qp_try_create(local, init, &qp), 0);
	assert_int_equal(fill(&srq), 4);
	qp_connect(qp);

	/* Two are complete but not polled, and one is half filled. */
	net.filter = lose_last_packets_of_long_sends;
	post(qp->peer, .opcode = IBV_WR_SEND);
	post(qp->peer, .opcode = IBV_WR_SEND);
	post(qp->peer, .opcode = IBV_WR_SEND, .length = 2 * net.max_payload);
	rig_settle();
	reset();
	expect_completions(cq, "");
	assert_int_equal(fill(&srq), 3);
	qp_destroy(qp);
	assert_int_equal(drv_srq_destroy(&srq), 0);
}

static void handle_the_send_error(void)
{
	assert_string_equal(poll_once(qp->send_cq, 1), "1:LOC_PROT");
}

static void resume_and_send(void)
{
	qp_move(qp, IBV_QPS_RTS);
	post_requests(qp, 3, 3);
}

static void sweep_against_resuming(void (*first)(void), void (*second)(void))
{
	for (struct sweep sweep = { 0 }; !sweep.is_over;) {
		qp = qp_start(qp_create(local, IBV_QPT_UD), NULL);
		host_pause_service(local);
		post(qp, .id = 1, .opcode = IBV_WR_SEND, .bad_lkey = true);
		post_requests(qp, 2, 2);
		mutex_unlock(&local->device->service_lock.mutex);
		race_next(&sweep, first, second);
		rig_settle();
		expect_completions(qp->send_cq, "2:FLUSH 3");
		assert_int_equal(qp_state(qp), IBV_QPS_RTS);
	}
}

TEST(sends_resume_at_any_point_of_the_handling_of_their_error)
{
	sweep_against_resuming(handle_the_send_error, resume_and_send);
	sweep_against_resuming(resume_and_send, handle_the_send_error);
}
