/* Several devices in one process, which fail each on its own. */
#include "support/support.h"

enum {
	RAILS = 3
};

static void devices_die_one_by_one_and_the_rest_carry_on(void **state)
{
	struct endpoint_options options = short_timeout_options(IBV_QPT_RC);
	struct endpoint *near[RAILS];
	struct remote *far[RAILS];

	configure("SHADOWNIC_DEVICES", "3");
	for (options.device = 0; options.device < RAILS; options.device++) {
		near[options.device] = endpoint_open(options);
		far[options.device] = remote_open_to(near[options.device]);
	}
	for (int dead = 0; dead < RAILS; dead++) {
		post_receives(near[dead], 1, 2);
		inject("device-fatal,dev=shadow%d,after=0", dead);
		post_sends(near[dead], IBV_WR_RDMA_WRITE, 1, 3);
		expect_own_event(near[dead], IBV_EVENT_DEVICE_FATAL);
		expect_flushes(near[dead]->send_cq, 1, 3);
		expect_flushes(near[dead]->recv_cq, 1, 2);
		assert_int_equal(try_send(near[dead], IBV_WR_SEND, 4, 0), EIO);
		for (int rail = dead + 1; rail < RAILS; rail++) {
			expect_send_arrives(near[rail], far[rail]);
			expect_both_quiet(near[rail], far[rail]);
		}
		close_both(near[dead], far[dead]);
	}
}

static void dead_device_refuses_changes_but_lets_a_qp_leave_its_group(void **state)
{
	static const union ibv_gid group = { .raw = { 0xff, 1 } };
	struct endpoint_options options = endpoint_defaults(IBV_QPT_UD);

	options.with_srq = true;

	struct endpoint *near = endpoint_open(options);

	require(ibv_attach_mcast(near->qp, &group, 0) == 0);
	inject("device-fatal");
	expect_own_event(near, IBV_EVENT_DEVICE_FATAL);
	assert_int_equal(ibv_resize_cq(near->send_cq, 1000), EIO);
	assert_int_equal(
		ibv_modify_srq(near->srq, &(struct ibv_srq_attr){ .max_wr = 1000 }, IBV_SRQ_MAX_WR),
		EIO);
	assert_int_equal(ibv_rereg_mr(near->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0),
	                 IBV_REREG_MR_ERR_CMD);
	assert_int_equal(ibv_detach_mcast(near->qp, &group, 0), 0);
	assert_int_equal(ibv_attach_mcast(near->qp, &group, 0), EIO);
	endpoint_close(near);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(devices_die_one_by_one_and_the_rest_carry_on),
		cmocka_unit_test(dead_device_refuses_changes_but_lets_a_qp_leave_its_group),
	};

	return run_tests_apart(argc, argv, tests);
}
