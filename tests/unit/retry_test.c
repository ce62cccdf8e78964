/* RC's transport timer and RNR timer, and their retry counters, in virtual time. */
#include "support/traffic.h"

static unsigned requests;
static uint64_t latest_ns, gap_ns;
static unsigned (*copies_of_request)(void);

static unsigned watch_requests(struct sim_net *sim, unsigned from, struct packet *packet)
{
	if (!packet_is_request(packet))
		return 1;
	requests++;
	gap_ns = sim->now_ns - latest_ns;
	latest_ns = sim->now_ns;
	return copies_of_request();
}

static unsigned lose_none(void)
{
	return 1;
}

static unsigned lose_all(void)
{
	return 0;
}

/* Not started yet. */
static struct qp *watched_qp(unsigned (*copies)(void))
{
	struct qp *qp = qp_create(local, IBV_QPT_RC);

	qp->peer = qp_create(remote, IBV_QPT_RC);
	net.filter = watch_requests;
	copies_of_request = copies;
	requests = 0;
	return qp;
}

TEST(the_responders_timer_code_sets_the_wait_after_an_rnr_nak)
{
	static const uint32_t delays_us[32] = {
		655360, 10,    20,    30,    40,    60,     80,     120,    160,    240,    320,
		480,    640,   960,   1280,  1920,  2560,   3840,   5120,   7680,   10240,  15360,
		20480,  30720, 40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520,
	};

	for (uint8_t code = 0; code < 32; code++) {
		struct qp *qp = watched_qp(lose_none);

		qp->attr.rnr_retry = 1;
		qp->peer->attr.min_rnr_timer = code;
		post(qp_connect(qp), .id = 1, .opcode = IBV_WR_SEND);
		rig_run_for(NS_PER_S);
		assert_int_equal(requests, 2);
		assert_int_equal(gap_ns, 2 * net.delay_ns + delays_us[code] * NS_PER_US);
	}
}

TEST(a_send_with_no_receive_fails_after_its_rnr_retries)
{
	for (uint8_t retries = 0; retries < 7; retries++) {
		struct qp *qp = watched_qp(lose_none);

		qp->attr.rnr_retry = retries;
		qp->attr.retry_cnt = 0;
		post(qp_connect(qp), .id = 1, .opcode = IBV_WR_SEND);
		rig_run_for(NS_PER_S);
		expect_completions(qp->send_cq, "1:RNR_RETRY_EXC");
		assert_int_equal(requests, retries + 1);
		assert_int_equal(qp_state(qp->peer), IBV_QPS_RTS);
	}
}

TEST(seven_rnr_retries_means_for_ever)
{
	struct qp *qp = qp_connect(watched_qp(lose_none));

	post(qp, .id = 1, .opcode = IBV_WR_SEND);
	rig_run_for(NS_PER_S);
	assert_true(requests > 1000);
	expect_completions(qp->send_cq, "");
	post_receives(qp->peer, 11, 11);
	rig_settle();
	expect_completions(qp->send_cq, "1");
	expect_completions(qp->peer->recv_cq, "11");
}

TEST(a_dead_peer_is_reported_when_the_last_timeout_ends)
{
	static const struct {
		uint8_t timeout;
		uint8_t retries;
		uint64_t total_ns;
	} cases[] = {
		{ 1, 0, 8192 },
		{ 8, 3, 4 * 1048576 },
		{ 14, 7, 8 * 67108864 },
		{ 31, 1, UINT64_C(2) * 8796093022208 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		endpoints_start_over();

		struct qp *qp = qp_create(local, IBV_QPT_RC);

		qp->attr.timeout = cases[i].timeout;
		qp->attr.retry_cnt = cases[i].retries;
		qp_connect(qp);
		host_kill(remote);
		post_requests(qp, 1, 2);
		rig_run_for(cases[i].total_ns - 1);
		expect_completions(qp->send_cq, "");
		rig_run_for(1);
		expect_completions(qp->send_cq, "1:RETRY_EXC 2:FLUSH");
	}
}

TEST(a_timeout_of_zero_waits_for_ever)
{
	struct qp *qp = watched_qp(lose_all);

	qp->attr.timeout = 0;
	post_requests(qp_connect(qp), 1, 1);
	rig_run_for(3600 * NS_PER_S);
	expect_completions(qp->send_cq, "");
	assert_int_equal(requests, 1);
}

TEST(a_request_that_is_always_lost_is_sent_once_more_than_the_retry_count)
{
	for (uint8_t retries = 0; retries <= 7; retries++) {
		struct qp *qp = watched_qp(lose_all);

		qp->attr.retry_cnt = retries;
		post_requests(qp_connect(qp), 1, 1);
		rig_run_for(NS_PER_S);
		expect_completions(qp->send_cq, "1:RETRY_EXC");
		assert_int_equal(requests, retries + 1);
	}
}

static unsigned lose_two_in_three(void)
{
	return requests % 3 == 0;
}

TEST(progress_reloads_the_retry_count)
{
	struct qp *qp = watched_qp(lose_two_in_three);

	qp->attr.retry_cnt = 2;
	qp_connect(qp);
	for (unsigned round = 0; round < 3; round++) {
		post_requests(qp, 1, 1);
		rig_run_for(NS_PER_S);
		expect_completions(qp->send_cq, "1");
	}
	assert_int_equal(requests, 9);
}

TEST(a_peer_that_is_only_slow_costs_no_retry)
{
	struct qp *qp = watched_qp(lose_none);

	qp->attr.retry_cnt = 0;
	net.delay_ns = 5 * NS_PER_S;
	post_requests(qp_connect(qp), 1, 1);
	rig_run_for(30 * NS_PER_S);
	expect_completions(qp->send_cq, "1");
	assert_int_equal(requests, 1);
}

static unsigned lose_first_of_two(void)
{
	return requests % 2 == 0;
}

TEST(a_sequence_nak_spends_the_same_count_as_a_timeout)
{
	struct qp *qp = watched_qp(lose_first_of_two);

	qp->attr.timeout = 0;
	qp->attr.retry_cnt = 0;
	post_requests(qp_connect(qp), 1, 2);
	rig_run_for(NS_PER_S);
	expect_completions(qp->send_cq, "1:RETRY_EXC 2:FLUSH");
	assert_int_equal(requests, 2);
}

TEST(progress_reloads_the_rnr_count)
{
	struct qp *qp = watched_qp(lose_none);

	qp->attr.rnr_retry = 1;
	qp->peer->attr.min_rnr_timer = 0;
	qp_connect(qp);
	for (unsigned round = 0; round < 3; round++) {
		post(qp, .id = 1, .opcode = IBV_WR_SEND);
		rig_run_for(100 * NS_PER_MS);
		post_receives(qp->peer, 11, 11);
		rig_run_for(NS_PER_S);
		expect_completions(qp->send_cq, "1");
	}
	assert_int_equal(requests, 6);
}

/* Their link keeps the progress thread away, and their completions are there without a poll. */
TEST(posts_that_count_as_polls_run_the_timers)
{
	struct qp *waiter = qp_connected(IBV_QPT_RC);
	struct qp *streamer = qp_unanswered();

	post(waiter, .id = 1, .opcode = IBV_WR_SEND);
	rig_run_for(100 * NS_PER_US);
	post_receives(waiter->peer, 1, 1);
	net.now_ns += NS_PER_MS;
	for (uint64_t id = 1; id <= 16; id++) {
		host_owe_poll(local);
		post(streamer, .id = id);
	}
	net.now_ns += net.delay_ns;
	expect_completions(waiter->peer->recv_cq, "1");
}
