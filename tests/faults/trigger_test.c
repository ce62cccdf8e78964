/* The keys that say when a rule fires and what it counts, and the calls of <shadownic.h>. */
#include <fcntl.h>
#include <shadownic.h>
#include <stdio.h>
#include <unistd.h>

#include "support/support.h"

/* Posts WRITEs one at a time, and returns a bit for each that failed. */
static uint64_t failures_among(struct endpoint *near, struct remote *far, unsigned count)
{
	uint64_t failures = 0;
	struct ibv_wc wc;

	for (unsigned i = 0; i < count; i++) {
		post_send(near, IBV_WR_RDMA_WRITE, i, MESSAGE);
		require(await_wc(near->send_cq, &wc) && wc.wr_id == i);
		if (wc.status == IBV_WC_SUCCESS)
			continue;
		assert_int_equal(wc.status, IBV_WC_FATAL_ERR);
		failures |= UINT64_C(1) << i;
		remote_connect(far, near);
	}
	return failures;
}

static void after_every_and_times_pick_exact_wrs(void **state)
{
	static const struct {
		const char *keys;
		uint64_t failures;
	} rows[] = {
		{ "", 0x001 },
		{ "after=5", 0x020 },
		{ "times=3", 0x007 },
		{ "after=4,times=2", 0x030 },
		{ "every=4", 0x888 },
		{ "every=4,times=2", 0x088 },
		{ "after=1,every=4", 0x110 },
		{ "after=8,rate=100%", 0xf00 },
		{ "rate=100%,times=2", 0x003 },
		{ "after=4,for=60min", 0xff0 },
		{ "at=60min", 0 },
	};
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	for (size_t i = 0; i < COUNT_OF(rows); i++) {
		inject("cqe-error,status=fatal,%s", rows[i].keys);
		assert_int_equal(failures_among(near, far, 12), rows[i].failures);
		assert_int_equal(has_fired("cqe-error"), rows[i].failures != 0);
		(void)shadownic_heal(NULL);
	}
	close_both(near, far);
}

static void after_counts_across_qps_in_posting_order(void **state)
{
	struct endpoint *one = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct endpoint *other = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far[] = { remote_open_to(one), remote_open_to(other) };

	inject("qp-fatal,after=4");
	post_sends(one, IBV_WR_RDMA_WRITE, 0, 3);
	post_sends(other, IBV_WR_RDMA_WRITE, 3, 3);
	for (uint64_t id = 0; id < 4; id++)
		expect_success(id < 3 ? one->send_cq : other->send_cq, id);
	expect_flushes(other->send_cq, 4, 2);
	expect_own_event(other, IBV_EVENT_QP_FATAL);
	close_both(one, far[0]);
	close_both(other, far[1]);
}

static void fault_fires_behind_a_wr_that_waits_on_the_peer(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("qp-fatal,after=1");
	post_sends(near, IBV_WR_SEND, 1, 2);
	expect_own_event(near, IBV_EVENT_QP_FATAL);
	expect_flushes(near->send_cq, 1, 2);
	close_both(near, far);
}

static void rule_goes_on_to_another_wr_if_its_own_is_discarded(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("cqe-error,status=fatal");
	move_qp(near->qp, IBV_QPS_SQD);
	post_send(near, IBV_WR_RDMA_WRITE, 1, MESSAGE);
	remote_connect(far, near);
	require(!has_fired("cqe-error"));
	assert_int_equal(failures_among(near, far, 3), 1);
	close_both(near, far);
}

static void report_failures(struct peer *parent)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);
	uint64_t failures = failures_among(near, far, 64);

	peer_write(parent, &failures, sizeof(failures));
	close_both(near, far);
}

static uint64_t failures_with(const char *seed)
{
	struct peer peer = peer_start(report_failures, seed);
	uint64_t failures;

	peer_read(&peer, &failures, sizeof(failures));
	peer_finish(&peer);
	return failures;
}

static void rate_fails_its_share_and_a_seed_repeats_it(void **state)
{
	configure("SHADOWNIC_FAULT", "cqe-error,status=fatal,rate=25%");

	uint64_t failures = failures_with("SHADOWNIC_SEED=1");

	assert_in_range(__builtin_popcountll(failures), 8, 24);
	assert_int_equal(failures_with("SHADOWNIC_SEED=1"), failures);
	assert_int_not_equal(failures_with("SHADOWNIC_SEED=2"), failures);
}

static void at_and_for_fire_and_heal_in_an_idle_process(void **state)
{
	uint64_t start_ns = now_ns();
	struct remote *far =
		remote_open(short_timeout_options(IBV_QPT_RC), "port-down,at=1s,for=50ms");
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));

	remote_expect_event(far, IBV_EVENT_PORT_ERR);
	expect_ms_since(start_ns, 1000);
	remote_expect_event(far, IBV_EVENT_PORT_ACTIVE);
	expect_ms_since(start_ns, 1050);
	remote_connect(far, near);
	expect_send_arrives(near, far);
	close_both(near, far);
}

static void at_affects_each_live_qp_or_else_waits_for_one(void **state)
{
	configure("SHADOWNIC_FAULT", "qp-fatal,at=0");

	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	expect_write(near, IBV_WC_WR_FLUSH_ERR);
	expect_own_event(near, IBV_EVENT_QP_FATAL);
	remote_connect(far, near);

	struct endpoint *other = endpoint_open(short_timeout_options(IBV_QPT_UD));

	endpoint_bring_to(other, other->local, IBV_QPS_RTS);
	inject("qp-fatal,at=100ms");
	expect_own_event(near, IBV_EVENT_QP_FATAL);
	expect_own_event(other, IBV_EVENT_QP_FATAL);
	endpoint_close(other);
	close_both(near, far);
}

static void for_ends_a_stall_a_window_and_a_repeating_rule(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);
	uint64_t start_ns = now_ns();

	inject("qp-stall,after=0,for=30ms");
	expect_write(near, IBV_WC_SUCCESS);
	expect_ms_since(start_ns, 30);
	for (int repeats = 0; repeats < 2; repeats++) {
		inject("cqe-error,status=fatal,for=30ms,%s", repeats ? "every=1" : "");
		start_ns = now_ns();
		require(failures_among(near, far, 1));
		eventually(!failures_among(near, far, 1));
		expect_ms_since(start_ns, 30);
		assert_int_equal(shadownic_heal(NULL), ENOENT);
	}
	close_both(near, far);
}

static void op_counts_only_its_own_opcodes(void **state)
{
	static const struct {
		const char *op;
		enum ibv_wr_opcode opcode;
	} rows[] = {
		{ "send", IBV_WR_SEND },
		{ "send", IBV_WR_SEND_WITH_IMM },
		{ "write", IBV_WR_RDMA_WRITE },
		{ "write", IBV_WR_RDMA_WRITE_WITH_IMM },
		{ "read", IBV_WR_RDMA_READ },
		{ "atomic", IBV_WR_ATOMIC_CMP_AND_SWP },
		{ "atomic", IBV_WR_ATOMIC_FETCH_AND_ADD },
	};
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	for (size_t i = 0; i < COUNT_OF(rows); i++) {
		inject("cqe-error,status=fatal,op=%s", rows[i].op);
		remote_post_receives(far, 0, COUNT_OF(rows));
		for (size_t j = 0; j < COUNT_OF(rows); j++) {
			if (strcmp(rows[i].op, rows[j].op) == 0)
				continue;
			post_send(near, rows[j].opcode, j, 8);
			expect_success(near->send_cq, j);
		}
		post_send(near, rows[i].opcode, i, 8);
		expect_wc(near->send_cq, i, IBV_WC_FATAL_ERR);
		remote_connect(far, near);
	}
	close_both(near, far);
}

static void recv_counts_receives_and_incoming_counts_requests(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	remote_inject(far, "cqe-error,status=fatal,op=recv");
	remote_inject(far, "cqe-error,status=remote-access,op=incoming,after=2");
	post_send(near, IBV_WR_RDMA_WRITE, 1, 4 * MTU);
	post_send(near, IBV_WR_RDMA_READ, 2, 4 * MTU);
	expect_success(near->send_cq, 1);
	expect_success(near->send_cq, 2);
	expect_write(near, IBV_WC_REM_ACCESS_ERR);
	remote_expect_event(far, IBV_EVENT_QP_ACCESS_ERR);

	remote_connect(far, near);
	remote_post_receives(far, 1, 1);
	post_send(near, IBV_WR_RDMA_WRITE_WITH_IMM, 3, MESSAGE);
	expect_wc(near->send_cq, 3, IBV_WC_REM_OP_ERR);
	remote_expect_wc(far, RECEIVES, 1, IBV_WC_FATAL_ERR);
	close_both(near, far);
}

static void verb_fires_on_entry_to_the_call(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("qp-fatal,verb=ibv_post_recv,after=1");
	post_receives(near, 1, 1);
	expect_write(near, IBV_WC_SUCCESS);
	post_receives(near, 2, 1);
	assert_int_equal(state_of(near->qp), IBV_QPS_ERR);
	expect_own_event(near, IBV_EVENT_QP_FATAL);
	expect_flushes(near->recv_cq, 1, 2);

	remote_connect(far, near);
	inject("cqe-error,status=fatal,verb=ibv_query_port");
	assert_int_equal(failures_among(near, far, 2), 0);
	port_state(near->context);
	assert_int_equal(failures_among(near, far, 2), 1);

	inject("device-fatal,verb=ibv_alloc_pd");
	expect_write(near, IBV_WC_SUCCESS);
	expect_refusal(ibv_alloc_pd(near->context), EIO);
	expect_own_event(near, IBV_EVENT_DEVICE_FATAL);
	expect_far_to_time_out(far);
	close_both(near, far);
}

static void state_picks_one_step_of_a_connection(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);
	struct ibv_qp_attr attr;

	move_qp(near->qp, IBV_QPS_RESET);
	inject("verb-fail,state=rtr,errno=ETIMEDOUT");
	endpoint_bring_to(near, far->address, IBV_QPS_INIT);

	int mask = endpoint_step(near, IBV_QPS_RTR, &attr);

	assert_int_equal(ibv_modify_qp(near->qp, &attr, mask), ETIMEDOUT);
	assert_int_equal(state_of(near->qp), IBV_QPS_INIT);
	expect_far_to_time_out(far);
	remote_connect(far, near);
	expect_send_arrives(near, far);
	close_both(near, far);
}

static void heal_ends_only_the_rule_that_it_names(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("port-down,name=cable");
	inject("port-down,name=switch");
	inject("qp-fatal,after=0,name=unused");
	expect_own_event(near, IBV_EVENT_PORT_ERR);
	heal("CABLE");
	heal("unused");
	assert_int_equal(port_state(near->context), IBV_PORT_DOWN);
	assert_int_equal(shadownic_heal("cable"), ENOENT);
	assert_int_equal(shadownic_heal("port-down"), ENOENT);
	heal("switch");
	expect_own_event(near, IBV_EVENT_PORT_ACTIVE);
	expect_send_arrives(near, far);
	require(has_fired("cable") && !has_fired("unused") && !has_fired("unheard-of"));
	inject("port-down,after=100,name=cable");
	require(!has_fired("cable"));
	close_both(near, far);
}

static void inject_says_why_it_set_no_rule(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));

	assert_int_equal(shadownic_inject("qp-fatl"), EINVAL);
	assert_int_equal(shadownic_inject("kill;kill"), EINVAL);
	assert_int_equal(shadownic_inject(NULL), EINVAL);
	assert_int_equal(shadownic_inject("port-down,dev=shadow1"), EINVAL);
	assert_int_equal(shadownic_inject("kill,exe=another"), ENOENT);
	assert_int_equal(shadownic_inject("qp-fatal"), ENOENT);
	for (int i = 0; i < 1000; i++)
		inject("drop,optional=yes");
	assert_int_equal(shadownic_inject("drop"), E2BIG);
	heal(NULL);
	inject("drop,optional=yes");
	expect_quiet(near);
	endpoint_close(near);
}

static void *post_one_send(void *near)
{
	post_sends(near, IBV_WR_SEND, 1, 1);
	return NULL;
}

/* Stderr is a full pipe, so the thread that logs the firing blocks until the test reads it. */
static void device_finishes_its_work_before_a_firing_is_logged(void **state)
{
	struct endpoint *near = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);
	int saved_stderr = dup(STDERR_FILENO);
	static char text[1 << 16];
	int ends[2];

	remote_post_receives(far, 10, 1);
	inject("cqe-duplicate,after=0");
	require(pipe(ends) == 0);

	int size = fcntl(ends[1], F_SETPIPE_SZ, 1);

	require(size > 0 && (size_t)size <= sizeof(text) &&
	        write(ends[1], text, (size_t)size) == size);
	require(dup2(ends[1], STDERR_FILENO) >= 0);

	pthread_t sender = thread_start(post_one_send, near);

	remote_expect_success(far, RECEIVES, 10);
	require(read(ends[0], text, (size_t)size) == size &&
	        read(ends[0], text, sizeof(text) - 1) > 0);
	thread_finish(sender);
	require(dup2(saved_stderr, STDERR_FILENO) >= 0);
	require(strstr(text, "cqe-duplicate,after=0 fired on shadow0"));
	require(close(saved_stderr) == 0 && close(ends[0]) == 0 && close(ends[1]) == 0);
	expect_wc(near->send_cq, 1, IBV_WC_SUCCESS);
	close_both(near, far);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(after_every_and_times_pick_exact_wrs),
		cmocka_unit_test(after_counts_across_qps_in_posting_order),
		cmocka_unit_test(fault_fires_behind_a_wr_that_waits_on_the_peer),
		cmocka_unit_test(rule_goes_on_to_another_wr_if_its_own_is_discarded),
		cmocka_unit_test(rate_fails_its_share_and_a_seed_repeats_it),
		cmocka_unit_test(at_and_for_fire_and_heal_in_an_idle_process),
		cmocka_unit_test(at_affects_each_live_qp_or_else_waits_for_one),
		cmocka_unit_test(for_ends_a_stall_a_window_and_a_repeating_rule),
		cmocka_unit_test(op_counts_only_its_own_opcodes),
		cmocka_unit_test(recv_counts_receives_and_incoming_counts_requests),
		cmocka_unit_test(verb_fires_on_entry_to_the_call),
		cmocka_unit_test(state_picks_one_step_of_a_connection),
		cmocka_unit_test(heal_ends_only_the_rule_that_it_names),
		cmocka_unit_test(inject_says_why_it_set_no_rule),
		cmocka_unit_test(device_finishes_its_work_before_a_firing_is_logged),
	};

	return run_tests_apart(argc, argv, tests);
}
