/* The keys that say where a rule applies: which process, device, QP or peer. */
#include <shadownic.h>
#include <stdio.h>

#include "support/support.h"

#define FAILS "cqe-error,status=fatal,"

/* Both processes are given the rule. `here` and `there` say in which it must fire. */
static void expect_rule_fires(const char *rule, bool here, bool there)
{
	configure("SHADOWNIC_FAULT", rule);
	configure("RANK", "0");

	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_UC));

	configure("RANK", "1");

	struct remote *far = remote_open(near->options, rule);

	remote_connect(far, near);
	expect_write(near, here ? IBV_WC_FATAL_ERR : IBV_WC_SUCCESS);
	remote_post_send(far, IBV_WR_RDMA_WRITE, 1, 0);
	remote_expect_wc(far, SENDS, 1, there ? IBV_WC_FATAL_ERR : IBV_WC_SUCCESS);
	close_both(near, far);
}

static void exe_picks_each_process_of_the_program(void **state)
{
	expect_rule_fires(FAILS "exe=faults_site", true, true);
}

static void exe_skips_a_program_with_a_longer_name(void **state)
{
	expect_rule_fires(FAILS "exe=faults", false, false);
}

static void argv_picks_by_part_of_the_command_line(void **state)
{
	expect_rule_fires(FAILS "argv=--pee", false, true);
}

static void rank_picks_by_the_launchers_variable(void **state)
{
	expect_rule_fires(FAILS "rank=0", true, false);
}

/* Two QPs here. The second, and its peer, are on a second device. */
struct two {
	struct endpoint *near[2];
	struct remote *far[2];
};

static struct two open_two(void)
{
	struct endpoint_options options = short_timeout_options(IBV_QPT_RC);
	struct two two;

	configure("SHADOWNIC_DEVICES", "2");
	for (int i = 0; i < 2; i++) {
		options.device = i;
		two.near[i] = endpoint_open(options);
		two.far[i] = remote_open_to(two.near[i]);
	}
	return two;
}

static void close_two(struct two two)
{
	for (int i = 0; i < 2; i++)
		close_both(two.near[i], two.far[i]);
}

static void dev_qp_nth_qp_and_peer_each_pick_one_qp(void **state)
{
	struct two two = open_two();
	struct endpoint *near = two.near[1];
	char by_number[32];
	const char *const places[] = { "dev=shadow1", by_number, "nth-qp=2", "peer=127.0.0.2" };

	snprintf(by_number, sizeof(by_number), "qp=%#x", near->local.qpn);
	for (size_t i = 0; i < COUNT_OF(places); i++) {
		inject(FAILS "%s", places[i]);
		expect_write(two.near[0], IBV_WC_SUCCESS);
		expect_write(near, IBV_WC_FATAL_ERR);
		remote_connect(two.far[1], near);

		inject("qp-fatal,%s", places[i]);
		expect_own_event(near, IBV_EVENT_QP_FATAL);
		remote_connect(two.far[1], near);

		inject("partition,%s", places[i]);
		expect_write(two.near[0], IBV_WC_SUCCESS);
		expect_write(near, IBV_WC_RETRY_EXC_ERR);
		heal("partition");
		remote_connect(two.far[1], near);
	}
	inject("verb-fail,verb=ibv_post_send,nth-qp=2");
	expect_write(two.near[0], IBV_WC_SUCCESS);
	assert_int_equal(try_send(near, IBV_WR_SEND, 1, 0), ENOMEM);
	close_two(two);
}

static void device_fault_affects_only_the_named_device(void **state)
{
	struct two two = open_two();
	struct endpoint *near = two.near[1];
	char by_number[32];
	const char *const places[] = { "dev=shadow1", by_number, "nth-qp=2", "peer=127.0.0.2" };

	snprintf(by_number, sizeof(by_number), "qp=%#x", near->local.qpn);
	for (size_t i = 0; i < COUNT_OF(places); i++) {
		inject("port-down,%s", places[i]);
		expect_own_event(near, IBV_EVENT_PORT_ERR);
		assert_int_equal(port_state(two.near[0]->context), IBV_PORT_ACTIVE);
		heal("port-down");
		expect_own_event(near, IBV_EVENT_PORT_ACTIVE);
	}
	assert_int_equal(shadownic_inject("device-fatal,nth-qp=3"), ENOENT);
	assert_int_equal(shadownic_inject("kill,nth-qp=3"), ENOENT);
	inject("device-fatal,after=0");
	expect_write(near, IBV_WC_WR_FLUSH_ERR);
	expect_own_event(near, IBV_EVENT_DEVICE_FATAL);
	expect_send_arrives(two.near[0], two.far[0]);
	close_two(two);
}

static void peer_picks_datagrams_by_their_addresses(void **state)
{
	struct endpoint_options options = short_timeout_options(IBV_QPT_UD);

	configure("SHADOWNIC_DEVICES", "2");

	struct endpoint *near = endpoint_open(options);

	options.device = 1;

	struct remote *far = remote_open(options, NULL);

	remote_connect(far, near);
	inject(FAILS "peer=127.0.0.1");
	remote_inject(far, "drop,dir=rx,peer=127.0.0.2");
	remote_inject(far, FAILS "op=recv,peer=127.0.0.2");
	expect_send_arrives(near, far);

	remote_inject(far, "drop,dir=rx,peer=127.0.0.1");
	remote_inject(far, FAILS "op=recv,peer=127.0.0.1,after=1");
	remote_post_receives(far, 1, 2);
	for (size_t length = 0; length < 3; length++) {
		post_send(near, IBV_WR_SEND, length, length);
		expect_success(near->send_cq, length);
	}
	assert_int_equal(remote_expect_success(far, RECEIVES, 1).byte_len, GRH_BYTES + 1);
	remote_expect_wc(far, RECEIVES, 2, IBV_WC_FATAL_ERR);
	inject(FAILS "peer=127.0.0.2");
	post_send(near, IBV_WR_SEND, 3, 0);
	expect_wc(near->send_cq, 3, IBV_WC_FATAL_ERR);
	close_both(near, far);
}

static void expect_sysfs_state(const char *wanted)
{
	FILE *file = fopen("/sys/class/infiniband/shadow0/ports/1/state", "r");
	char text[32];

	require(file && fgets(text, sizeof(text), file) && fclose(file) == 0);
	assert_string_equal(text, wanted);
}

static void host_fault_affects_running_and_later_processes(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("port-down,scope=host,after=1");
	expect_send_arrives(near, far);
	expect_write(near, IBV_WC_RETRY_EXC_ERR);
	expect_own_event(near, IBV_EVENT_PORT_ERR);
	remote_expect_event(far, IBV_EVENT_PORT_ERR);
	expect_sysfs_state("1: DOWN\n");

	struct remote *newcomer = remote_open(near->options, NULL);

	assert_int_equal(remote_port_state(newcomer), IBV_PORT_DOWN);
	let_settle();
	remote_expect_quiet(newcomer);
	remote_heal(newcomer, "port-down");
	assert_int_equal(remote_port_state(far), IBV_PORT_ACTIVE);
	expect_own_event(near, IBV_EVENT_PORT_ACTIVE);
	remote_expect_event(far, IBV_EVENT_PORT_ACTIVE);
	remote_expect_event(newcomer, IBV_EVENT_PORT_ACTIVE);
	expect_sysfs_state("4: ACTIVE\n");
	remote_close(newcomer);
	remote_connect(far, near);
	expect_send_arrives(near, far);
	close_both(near, far);
}

static void host_fault_heals_by_itself_everywhere(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("gid-change,scope=host,for=500ms");
	for (int change = 0; change < 2; change++) {
		expect_own_event(near, IBV_EVENT_GID_CHANGE);
		remote_expect_event(far, IBV_EVENT_GID_CHANGE);
	}
	expect_send_arrives(near, far);
	close_both(near, far);
}

static void process_fault_shows_nowhere_else(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	remote_inject(far, "port-down,scope=process");
	remote_expect_event(far, IBV_EVENT_PORT_ERR);
	assert_int_equal(port_state(near->context), IBV_PORT_ACTIVE);
	expect_sysfs_state("4: ACTIVE\n");
	close_both(near, far);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(exe_picks_each_process_of_the_program),
		cmocka_unit_test(exe_skips_a_program_with_a_longer_name),
		cmocka_unit_test(argv_picks_by_part_of_the_command_line),
		cmocka_unit_test(rank_picks_by_the_launchers_variable),
		cmocka_unit_test(dev_qp_nth_qp_and_peer_each_pick_one_qp),
		cmocka_unit_test(device_fault_affects_only_the_named_device),
		cmocka_unit_test(peer_picks_datagrams_by_their_addresses),
		cmocka_unit_test(host_fault_affects_running_and_later_processes),
		cmocka_unit_test(host_fault_heals_by_itself_everywhere),
		cmocka_unit_test(process_fault_shows_nowhere_else),
	};

	return run_tests_apart(argc, argv, tests);
}
