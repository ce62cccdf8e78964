/*
 * --time-scale shortens the wait for a peer that is known to be gone, and for the first retry once
 * a fault is over. It shortens no other.
 */
#include "support/support.h"

/* Unscaled, the retries take over half an hour. */
static struct endpoint *open_scaled(void)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	configure("SHADOWNIC_TIME_SCALE", "0.00001");
	options.timeout = 26;
	options.rnr_retry = 1;
	options.min_rnr_timer = 24;
	return endpoint_open(options);
}

static void expect_scaled_wait(struct endpoint *near)
{
	uint64_t start_ns = now_ns();

	expect_write(near, IBV_WC_RETRY_EXC_ERR);
	expect_ms_since(start_ns, 21);
}

static void wait_for_a_killed_peer_is_scaled(void **state)
{
	struct endpoint *near = open_scaled();
	struct remote *far = remote_open_to(near);

	remote_inject(far, "kill,op=incoming");
	expect_scaled_wait(near);
	remote_expect_killed(far);
	endpoint_close(near);
}

static void wait_for_a_peer_that_a_fault_has_cut_off_for_good_is_scaled(void **state)
{
	const char *const rules[] = { "device-fatal", "qp-fatal", "port-down", "gid-change",
		                      "partition" };
	struct endpoint *near = open_scaled();

	for (size_t i = 0; i < COUNT_OF(rules); i++) {
		struct remote *far = remote_open_to(near);

		remote_inject(far, rules[i]);
		expect_scaled_wait(near);
		remote_close(far);
	}
	endpoint_close(near);
}

static void wait_behind_our_own_lasting_fault_is_scaled(void **state)
{
	const char *const rules[] = { "port-down", "gid-change", "partition", "partition,dir=rx" };
	struct endpoint *near = open_scaled();
	struct remote *far = remote_open_to(near);

	for (size_t i = 0; i < COUNT_OF(rules); i++) {
		inject("%s", rules[i]);
		expect_scaled_wait(near);
		heal(NULL);
		remote_connect(far, near);
	}
	remote_close(far);
	endpoint_close(near);
}

static void expect_write_to_wait(struct endpoint *near)
{
	post_send(near, IBV_WR_RDMA_WRITE, 1, MESSAGE);
	sleep_ms(100);
	expect_no_wc(near->send_cq);
}

static void wait_for_a_qp_that_is_not_ready_is_not_scaled(void **state)
{
	struct endpoint *near = open_scaled();
	struct remote *far = remote_open(near->options, NULL);

	endpoint_bring_to(near, far->address, IBV_QPS_RTS);
	expect_write_to_wait(near);
	close_both(near, far);
}

static void wait_for_an_outage_to_end_is_not_scaled(void **state)
{
	struct endpoint *near = open_scaled();
	struct remote *far = remote_open_to(near);

	remote_inject(far, "port-down,for=60min");
	remote_expect_event(far, IBV_EVENT_PORT_ERR);
	expect_write_to_wait(near);
	close_both(near, far);
}

static void repair_after_a_brief_fault_of_ours_is_scaled(void **state)
{
	const char *const rules[] = { "drop", "drop,dir=rx", "drop,for=20ms",
		                      "port-down,after=0,for=20ms", "partition,after=0,for=20ms" };
	struct endpoint *near = open_scaled();
	struct remote *far = remote_open_to(near);

	for (size_t i = 0; i < COUNT_OF(rules); i++) {
		inject("%s", rules[i]);
		expect_write(near, IBV_WC_SUCCESS);
	}
	expect_own_event(near, IBV_EVENT_PORT_ERR);
	expect_own_event(near, IBV_EVENT_PORT_ACTIVE);
	close_both(near, far);
}

static void repair_after_a_brief_fault_of_the_peer_is_scaled(void **state)
{
	const char *const rules[] = { "drop", "drop,dir=rx", "port-down,op=incoming,for=20ms",
		                      "partition,after=0,for=20ms",
		                      "qp-stall,op=incoming,for=20ms" };
	struct endpoint *near = open_scaled();
	struct remote *far = remote_open_to(near);

	for (size_t i = 0; i < COUNT_OF(rules); i++) {
		remote_inject(far, rules[i]);
		expect_write(near, IBV_WC_SUCCESS);
	}
	remote_expect_event(far, IBV_EVENT_PORT_ERR);
	remote_expect_event(far, IBV_EVENT_PORT_ACTIVE);
	close_both(near, far);
}

/* Three timeouts of 33.5 ms. */
static void an_early_retry_leaves_the_retry_budget_as_it_was(void **state)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	configure("SHADOWNIC_TIME_SCALE", "0.00001");
	options.timeout = 13;
	options.retry_cnt = 2;

	struct endpoint *near = endpoint_open(options);
	struct remote *far = remote_open_to(near);

	inject("drop,every=1,times=2");
	expect_write(near, IBV_WC_SUCCESS);
	inject("drop,every=1,times=3");

	uint64_t start_ns = now_ns();

	expect_write(near, IBV_WC_RETRY_EXC_ERR);
	expect_ms_since(start_ns, 100);
	close_both(near, far);
}

static void rnr_delays_at_and_for_are_not_scaled(void **state)
{
	uint64_t start_ns = now_ns();
	struct endpoint *near = open_scaled();
	struct remote *far = remote_open_to(near);

	inject("port-down,at=100ms,for=50ms");
	expect_own_event(near, IBV_EVENT_PORT_ERR);
	expect_ms_since(start_ns, 100);
	expect_own_event(near, IBV_EVENT_PORT_ACTIVE);
	expect_ms_since(start_ns, 150);

	start_ns = now_ns();
	post_send(near, IBV_WR_SEND, 1, MESSAGE);
	expect_wc(near->send_cq, 1, IBV_WC_RNR_RETRY_EXC_ERR);
	expect_ms_since(start_ns, 40);
	close_both(near, far);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(wait_for_a_killed_peer_is_scaled),
		cmocka_unit_test(wait_for_a_peer_that_a_fault_has_cut_off_for_good_is_scaled),
		cmocka_unit_test(wait_behind_our_own_lasting_fault_is_scaled),
		cmocka_unit_test(wait_for_a_qp_that_is_not_ready_is_not_scaled),
		cmocka_unit_test(wait_for_an_outage_to_end_is_not_scaled),
		cmocka_unit_test(repair_after_a_brief_fault_of_ours_is_scaled),
		cmocka_unit_test(repair_after_a_brief_fault_of_the_peer_is_scaled),
		cmocka_unit_test(an_early_retry_leaves_the_retry_budget_as_it_was),
		cmocka_unit_test(rnr_delays_at_and_for_are_not_scaled),
	};

	return run_tests_apart(argc, argv, tests);
}
