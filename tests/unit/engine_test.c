/* A device with two engines: they run apart, and faults and commands reach both. */
#include "support/race.h"
#include "support/traffic.h"

static struct qp *first, *second;

static struct qp *qp_on_engine(unsigned engine)
{
	struct cq *cq = cq_create_on_engine(local, CQ_ENTRIES, engine);

	return qp_create_on(local, IBV_QPT_RC, cq, cq);
}

/* Each has its peer on the remote host. */
static void connect_one_on_each_engine(void)
{
	host_add_engine(local);
	first = qp_connect(qp_on_engine(0));
	second = qp_connect(qp_on_engine(1));
}

static void add_rule(const struct fault_rule *rule, bool injected)
{
	assert_int_equal(faults_add(local->device->faults, rule, injected), 0);
}

static void run_remote(void)
{
	net.now_ns += net.delay_ns;
	drv_progress(remote->device, HW_ALL_ENGINES, HW_IN_BACKGROUND);
	net.now_ns += net.delay_ns;
}

TEST(an_engine_works_while_another_is_taken)
{
	connect_one_on_each_engine();
	post_receives(second->peer, 1, 1);
	host_lock_device(local);
	post(first, .id = 1);
	post(second, .id = 2, .opcode = IBV_WR_SEND);
	post(second, .id = 3, .opcode = IBV_WR_RDMA_READ);
	run_remote();
	expect_completions(second->send_cq, "2-3");
	expect_completions(first->send_cq, "");
	host_unlock_device(local);
	rig_settle();
	expect_completions(first->send_cq, "1");
}

TEST(two_engines_reach_each_other)
{
	host_add_engine(local);
	first = qp_on_engine(0);
	first->peer = qp_on_engine(1);
	qp_connect(first);
	post_receives(first->peer, 7, 7);
	post(first, .id = 1, .opcode = IBV_WR_SEND);
	rig_settle();
	expect_completions(first->send_cq, "1");
	expect_completions(first->peer->recv_cq, "7");
}

TEST(a_poll_runs_every_engine_that_feeds_its_cq)
{
	host_add_engine(local);

	struct cq *shared = cq_create_on_engine(local, CQ_ENTRIES, 0);

	second = qp_connect(
		qp_create_on(local, IBV_QPT_RC, cq_create_on_engine(local, CQ_ENTRIES, 1), shared));
	post_receives(second, 1, 1);
	post(second->peer, .id = 2, .opcode = IBV_WR_SEND);
	net.now_ns += net.delay_ns;
	expect_completions(shared, "1");
}

TEST(a_region_that_is_gone_is_gone_for_every_engine)
{
	struct drv_mr mr;
	struct request request;
	struct ibv_send_wr *bad;

	connect_one_on_each_engine();
	assert_int_equal(drv_mr_create(&local->pd, &mr, local->memory, 8, (uintptr_t)local->memory,
	                               IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
	                 0);
	request_init(&request, second->peer, (struct operation){ .id = 1 });
	request.wr.wr.rdma.rkey = mr.key;
	assert_int_equal(drv_qp_post_send(&second->peer->drv, &request.wr, &bad), 0);
	drv_mr_destroy(&mr);
	rig_settle();
	expect_completions(second->peer->send_cq, "1:REM_ACCESS");
}

TEST(a_device_that_dies_on_one_engine_dies_on_all_before_the_post_returns)
{
	static const struct fault_rule death = { .kind = FAULT_DEVICE_FATAL };

	connect_one_on_each_engine();
	post_receives(first, 1, 2);
	add_rule(&death, false);
	rig_settle();
	post(second, .id = 3);
	assert_int_equal(local->deaths, 1);
	expect_completions(first->recv_cq, "1-2:FLUSH");
	expect_completions(second->send_cq, "3:FLUSH");
}

TEST(a_dying_device_delivers_what_one_engine_wrote_to_the_cq_of_another)
{
	static const struct fault_rule death = { .kind = FAULT_DEVICE_FATAL,
		                                 .op = FAULT_OP_INCOMING,
		                                 .nth_qp = 1 };

	host_add_engine(local);
	first = qp_connect(qp_on_engine(0));
	second = qp_connect(qp_create_on(
		local, IBV_QPT_RC, cq_create_on_engine(local, CQ_ENTRIES, 1), first->recv_cq));
	post_receives(second, 1, 1);
	add_rule(&death, false);
	rig_settle();
	post(first->peer, .id = 2);
	post(second->peer, .id = 3, .opcode = IBV_WR_SEND);
	rig_settle();
	assert_int_equal(local->deaths, 1);
	expect_completions(second->peer->send_cq, "3");
	expect_completions(second->recv_cq, "1");
}

TEST(an_injected_fault_finds_the_qps_of_every_engine)
{
	static const struct fault_rule rule = { .kind = FAULT_QP_FATAL };

	connect_one_on_each_engine();
	add_rule(&rule, true);
	rig_settle();
	assert_int_equal(first->last_event, IBV_EVENT_QP_FATAL);
	assert_int_equal(second->last_event, IBV_EVENT_QP_FATAL);
}

TEST(a_cq_that_overruns_fails_its_qps_on_every_engine)
{
	static const struct fault_rule rule = { .kind = FAULT_CQ_ERROR };

	host_add_engine(local);
	second = qp_connect(qp_on_engine(1));
	first = qp_connect(
		qp_create_on(local, IBV_QPT_RC, cq_create(local, CQ_ENTRIES), second->send_cq));
	add_rule(&rule, false);
	post(second, .id = 1);
	assert_int_equal(first->last_event, IBV_EVENT_QP_FATAL);
	assert_int_equal(second->send_cq->errors, 1);
}

/* A QP that has fallen idle holds a credit for WRs that it never posts. */
TEST(a_rule_counts_exactly_across_qps_that_count_in_advance)
{
	static const struct fault_rule rule = { .kind = FAULT_QP_FATAL, .after = 3000 };

	connect_one_on_each_engine();
	add_rule(&rule, false);
	for (uint64_t id = 1; id <= rule.after; id++) {
		struct qp *qp = id == 2 ? first : second;

		post(qp, .id = id);
		rig_settle();
		assert_int_equal(poll_one(qp->send_cq).status, IBV_WC_SUCCESS);
	}
	post(second, .id = 1);
	expect_completions(second->send_cq, "1:FLUSH");
}

static struct qp *poster;

static void post_one(void)
{
	post(poster, .id = 1);
}

static void query(void)
{
	qp_state(first);
}

TEST(a_post_that_races_a_command_is_sent)
{
	for (int way = 0; way < 4; way++) {
		for (struct sweep sweep = { 0 }; !sweep.is_over;) {
			endpoints_start_over();
			connect_one_on_each_engine();
			poster = way / 2 ? second : first;
			race_next(&sweep, way % 2 ? query : post_one, way % 2 ? post_one : query);
			run_remote();
			expect_completions(poster->send_cq, "1");
		}
	}
}

TEST(a_move_to_err_does_not_overtake_a_post_that_found_the_lock_taken)
{
	connect_one_on_each_engine();
	post_receives(first->peer, 7, 7);
	host_lock_device(local);
	post(first, .id = 1, .opcode = IBV_WR_SEND);
	host_unlock_device(local);
	qp_move(first, IBV_QPS_ERR);
	rig_settle();
	expect_completions(first->peer->recv_cq, "7");
}

static struct drv_mr revoked;

/* As a signal handler does that has interrupted a run of the first engine. */
static void revoke_in_handler(void)
{
	host_lock_device(local);
	assert_int_equal(drv_mr_revoke(&revoked), EDEADLK);
	host_unlock_device(local);
}

TEST(a_post_that_races_a_signal_handlers_deregistration_is_sent)
{
	for (struct sweep sweep = { 0 }; !sweep.is_over;) {
		endpoints_start_over();
		connect_one_on_each_engine();
		assert_int_equal(drv_mr_create(&local->pd, &revoked, local->memory, 8, 0, 0), 0);
		poster = second;
		race_next(&sweep, revoke_in_handler, post_one);
		if (host_is_due(local))
			drv_progress(local->device, HW_ALL_ENGINES, HW_IN_BACKGROUND);
		run_remote();
		expect_completions(second->send_cq, "1");
		assert_int_equal(drv_mr_destroy(&revoked), 0);
	}
}
