/* A program that arms, polls and sleeps, against everything that can make a completion. */
#include "support/race.h"
#include "support/traffic.h"

static struct qp *qp;
static bool saw_completion;

static void arm_and_poll(void)
{
	drv_cq_arm(&qp->recv_cq->drv, false);
	saw_completion = *poll_all(qp->recv_cq, 4);
}

static void sweep_both_ways(void (*prepare)(void), void (*complete)(void), const char *outcome)
{
	for (int sleeper_first = 0; sleeper_first < 2; sleeper_first++) {
		for (struct sweep sweep = { 0 }; !sweep.is_over;) {
			endpoints_start_over();
			qp = qp_connected(IBV_QPT_RC);
			prepare();
			race_next(&sweep, sleeper_first ? arm_and_poll : complete,
			          sleeper_first ? complete : arm_and_poll);
			assert_in_range(qp->recv_cq->wakeups, !saw_completion, 1);
			expect_completions(qp->recv_cq, saw_completion ? "" : outcome);
		}
	}
}

static void post_a_receive(void)
{
	post_receives(qp, 1, 1);
}

static void move_to_error(void)
{
	qp_move(qp, IBV_QPS_ERR);
}

static void run_the_device(void)
{
	drv_progress(local->device, HW_ALL_ENGINES, HW_IN_BACKGROUND);
}

static void kill_device(void)
{
	host_kill(local);
}

static void let_a_message_arrive(void)
{
	post_a_receive();
	post(qp->peer, .opcode = IBV_WR_SEND);
	net.now_ns += net.delay_ns;
}

static void let_a_bad_write_arrive(void)
{
	post_a_receive();
	post(qp->peer, .bad_rkey = true);
	net.now_ns += net.delay_ns;
}

TEST(a_sleeper_never_misses_a_message)
{
	sweep_both_ways(let_a_message_arrive, run_the_device, "1");
}

TEST(a_sleeper_never_misses_the_flush_after_an_error)
{
	sweep_both_ways(post_a_receive, move_to_error, "1:FLUSH");
	sweep_both_ways(let_a_bad_write_arrive, run_the_device, "1:FLUSH");
}

TEST(a_sleeper_never_misses_a_post_to_a_qp_in_error)
{
	sweep_both_ways(move_to_error, post_a_receive, "1:FLUSH");
}

TEST(a_sleeper_never_misses_a_death)
{
	sweep_both_ways(post_a_receive, kill_device, "1:FLUSH");
}

static void arm_twice(void)
{
	drv_cq_arm(&qp->recv_cq->drv, false);
	/* Until the device has ended its round, and so published the entry. */
	race_yield();
	drv_cq_arm(&qp->recv_cq->drv, false);
}

/* The ACK leaves in the middle of the device's round, before the CQE can be seen. */
static unsigned yield_at_the_ack(struct sim_net *sim, unsigned from, struct packet *packet)
{
	race_yield();
	return 1;
}

TEST(a_second_arm_does_not_cancel_one_that_the_device_has_yet_to_see)
{
	qp = qp_connected(IBV_QPT_RC);
	let_a_message_arrive();
	net.filter = yield_at_the_ack;
	race(run_the_device, arm_twice);
	net.filter = NULL;
	rig_settle();
	assert_int_equal(qp->recv_cq->wakeups, 1);
}
