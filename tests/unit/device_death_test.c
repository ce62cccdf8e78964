/* The reset flow: the driver completes every WR of a dead device from its own records. */
#include "driver/srq.h"
#include "support/race.h"
#include "support/traffic.h"

static struct cq *cq;
static struct qp *qp;

static void kill_device(void)
{
	host_kill(local);
}

static struct qp *unanswered_on_cq(void)
{
	return qp_start(qp_create_on(local, IBV_QPT_RC, cq, cq), NULL);
}

static void start_with_one_qp(void)
{
	endpoints_start_over();
	cq = cq_create(local, CQ_ENTRIES);
	qp = unanswered_on_cq();
}

static void destroy_one_and_create_another(void)
{
	struct drv_qp_init init = { .type = IBV_QPT_RC, .send_cq = &cq->drv, .recv_cq = &cq->drv };

	qp_destroy(qp);

	int error = qp_try_create(local, init, &qp);

	assert_true(error == 0 || error == EIO);
}

static void sweep_against_churn(void (*first)(void), void (*second)(void))
{
	for (struct sweep sweep = { 0 }; !sweep.is_over;) {
		start_with_one_qp();
		post_requests(qp, 100, 100);
		post_requests(unanswered_on_cq(), 1, 2);
		post_requests(unanswered_on_cq(), 3, 4);
		race_next(&sweep, first, second);
		expect_completions(cq, "1-4:FLUSH");
		assert_int_equal(local->deaths, 1);
	}
}

TEST(a_death_finds_every_qp_while_others_come_and_go)
{
	sweep_against_churn(kill_device, destroy_one_and_create_another);
	sweep_against_churn(destroy_one_and_create_another, kill_device);
}

TEST(a_death_flushes_every_outstanding_wr_once_and_in_order)
{
	for (int budget = 1; budget <= 7; budget += 6) {
		start_with_one_qp();
		post_receives(qp, 201, 300);
		for (unsigned id = 1; id <= 100; id++)
			post(qp, .id = id, .unsignaled = id % 3 != 0);
		kill_device();
		assert_string_equal(poll_all(cq, budget), "1-100:FLUSH 201-300:FLUSH");
	}
}

TEST(a_dead_device_refuses_posts_and_rings_nothing)
{
	start_with_one_qp();
	kill_device();
	assert_int_equal(try_post(qp, (struct operation){ .id = 1 }), EIO);
	assert_int_equal(try_post_receive(qp, 2), EIO);
	assert_int_equal(local->send_doorbells, 0);
	expect_completions(cq, "");
}

static void stay_inside_post(void)
{
	/*
	 * Stands for another thread's post, so it takes the bare mutex and skips the check of lock
	 * order.
	 */
	mutex_lock(&qp->drv.sends.post_lock.mutex);
	race_yield();
	assert_int_equal(try_post_receive(qp, 1), EIO);
	assert_int_equal(local->deaths, 0);
	mutex_unlock(&qp->drv.sends.post_lock.mutex);
}

TEST(a_death_refuses_new_posts_first_and_then_waits_for_those_under_way)
{
	start_with_one_qp();
	race(stay_inside_post, kill_device);
	assert_int_equal(local->deaths, 1);
}

static unsigned accepted;

static void post_until_refused(void)
{
	for (accepted = 0; accepted < 3; accepted++) {
		int error = accepted == 2 ? try_post_receive(qp, 3)
		                          : try_post(qp, (struct operation){ .id = accepted + 1 });

		if (error) {
			assert_int_equal(error, EIO);
			return;
		}
	}
}

/* Returns a bit for each number of accepted posts that came about. */
static unsigned sweep_against_posts(void (*first)(void), void (*second)(void))
{
	static const char *const outcomes[] = { "", "1:FLUSH", "1-2:FLUSH", "1-3:FLUSH" };
	unsigned seen = 0;

	for (struct sweep sweep = { 0 }; !sweep.is_over;) {
		start_with_one_qp();
		drv_cq_arm(&cq->drv, false);
		race_next(&sweep, first, second);
		assert_int_equal(cq->wakeups, accepted > 0);
		expect_completions(cq, outcomes[accepted]);
		seen |= 1U << accepted;
	}
	return seen;
}

TEST(a_post_that_races_with_a_death_is_refused_or_flushed)
{
	assert_int_equal(sweep_against_posts(post_until_refused, kill_device) |
	                         sweep_against_posts(kill_device, post_until_refused),
	                 0xf);
}

/* This handler would deadlock if it were called under the CQ's lock or a post lock. */
static void poll_post_and_rearm(struct cq *woken)
{
	assert_int_equal(local->deaths, 0);
	expect_completions(woken, "1-3:FLUSH");
	assert_int_equal(try_post(qp, (struct operation){ .id = 4 }), EIO);
	drv_cq_arm(&woken->drv, false);
}

TEST(a_death_wakes_each_busy_cq_once_after_the_sweep_and_no_idle_one)
{
	start_with_one_qp();

	struct cq *idle = qp_unanswered()->send_cq;

	post_requests(qp, 1, 1);
	post_requests(unanswered_on_cq(), 2, 2);
	post_requests(unanswered_on_cq(), 3, 3);
	cq->on_wakeup = poll_post_and_rearm;
	drv_cq_arm(&cq->drv, false);
	drv_cq_arm(&idle->drv, false);
	kill_device();
	assert_int_equal(cq->wakeups, 1);
	assert_int_equal(idle->wakeups, 0);
}

TEST(a_death_leaves_the_receives_of_an_srq_alone)
{
	struct drv_srq srq = { 0 };
	struct ibv_recv_wr receive = { .wr_id = 11 };
	struct ibv_recv_wr *bad;

	cq = cq_create(local, CQ_ENTRIES);

	struct drv_qp_init init = { IBV_QPT_RC, &cq->drv, &cq->drv, .srq = &srq };

	assert_int_equal(drv_srq_create(&local->pd, &srq, &(struct ibv_srq_attr){ .max_wr = 4 }),
	                 0);
	assert_int_equal(qp_try_create(local, init, &qp), 0);
	assert_int_equal(drv_srq_post(&srq, &receive, &bad), 0);
	post_requests(qp_start(qp, NULL), 1, 1);
	kill_device();
	expect_completions(cq, "1:FLUSH");
	assert_int_equal(drv_srq_post(&srq, &receive, &bad), EIO);
	qp_destroy(qp);
	assert_int_equal(drv_srq_destroy(&srq), 0);
}

static void expect_cq_was_woken(struct host *host)
{
	assert_int_equal(cq->wakeups, 1);
}

TEST(a_death_is_announced_once_after_the_wakeups)
{
	start_with_one_qp();

	struct qp *failed = qp_unanswered();

	post_requests(qp, 1, 2);
	post_requests(failed, 3, 4);
	qp_forge_send_error(failed, 0, HW_ERR_RX_REMOTE_ACCESS_NAK);
	drv_cq_arm(&cq->drv, false);
	local->on_death = expect_cq_was_woken;
	kill_device();
	assert_int_equal(local->deaths, 1);

	/* Finding the error gives the driver work to do afterwards. */
	expect_completions(failed->send_cq, "3:REM_ACCESS 4:FLUSH");
	rig_run_for(NS_PER_S);
	assert_int_equal(local->deaths, 1);
}

TEST(teardown_needs_nothing_from_a_dead_device)
{
	start_with_one_qp();
	post_requests(qp, 1, 2);
	post_requests(unanswered_on_cq(), 3, 4);
	kill_device();
	assert_int_equal(qp_state(qp), IBV_QPS_ERR);
	qp_move(qp, IBV_QPS_ERR);
	qp_move(qp, IBV_QPS_RESET);
	expect_completions(cq, "3-4:FLUSH");
	endpoints_destroy();
	assert_int_equal(local->pd.users, 1);
}

TEST(what_the_device_completed_before_it_died_is_delivered_first)
{
	qp = qp_connected(IBV_QPT_RC);
	post_receives(qp, 11, 13);
	post_requests(qp, 1, 2);
	post(qp->peer, .id = 21, .opcode = IBV_WR_SEND);
	rig_settle();
	post_requests(qp, 3, 3);
	kill_device();
	expect_completions(qp->peer->send_cq, "21");
	expect_completions(qp->recv_cq, "11 12-13:FLUSH");
	expect_completions(qp->send_cq, "1-2 3:FLUSH");
}
