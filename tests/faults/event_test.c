/* event-drop and event-delay. What an event is about happens on time all the same. */
#include "support/support.h"

static void provoke_access_error(struct endpoint *near)
{
	struct request request;

	request_init(&request, near, IBV_WR_RDMA_WRITE, 1, MESSAGE);
	request_aim(&request, near->remote.iova + near->options.size, (uint32_t)near->remote.rkey);
	request_post(near, &request);
	expect_wc(near->send_cq, 1, IBV_WC_REM_ACCESS_ERR);
}

static void dropped_event_is_lost_once_and_its_qp_still_fails(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	remote_inject(far, "event-drop,event=qp-access-err");
	remote_post_receives(far, 10, 1);
	provoke_access_error(near);
	remote_expect_flush(far, RECEIVES, 10);
	remote_expect_state(far, IBV_QPS_ERR);
	eventually(remote_has_fired(far, "event-drop"));
	expect_both_quiet(near, far);

	remote_connect(far, near);
	provoke_access_error(near);
	remote_expect_event(far, IBV_EVENT_QP_ACCESS_ERR);
	close_both(near, far);
}

static void delayed_event_comes_in_the_end(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	remote_inject(far, "event-delay,event=qp-access-err,by=30ms");
	provoke_access_error(near);
	remote_expect_event(far, IBV_EVENT_QP_ACCESS_ERR);
	require(remote_has_fired(far, "event-delay"));
	close_both(near, far);
}

static void delayed_event_is_overtaken_and_holds_up_no_close(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("event-delay,event=port-err,by=60min");
	inject("port-down");
	require(has_fired("event-delay"));
	assert_int_equal(port_state(near->context), IBV_PORT_DOWN);
	expect_far_to_time_out(far);
	heal("port-down");
	expect_own_event(near, IBV_EVENT_PORT_ACTIVE);
	close_both(near, far);
}

static void delayed_event_goes_with_its_qp(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("event-delay,by=20ms,every=1");
	inject("qp-fatal");
	require(has_fired("event-delay"));
	require(ibv_destroy_qp(near->qp) == 0);
	near->qp = NULL;
	inject("port-down");
	expect_own_event(near, IBV_EVENT_PORT_ERR);
	expect_far_to_time_out(far);
	close_both(near, far);
}

static void delayed_event_outlives_its_device(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	post_receives(near, 10, 1);
	inject("event-delay,event=device-fatal,by=30ms");
	inject("device-fatal");
	expect_flush(near->recv_cq, 10);
	expect_own_event(near, IBV_EVENT_DEVICE_FATAL);
	require(has_fired("event-delay"));
	expect_far_to_time_out(far);
	close_both(near, far);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(dropped_event_is_lost_once_and_its_qp_still_fails),
		cmocka_unit_test(delayed_event_comes_in_the_end),
		cmocka_unit_test(delayed_event_is_overtaken_and_holds_up_no_close),
		cmocka_unit_test(delayed_event_goes_with_its_qp),
		cmocka_unit_test(delayed_event_outlives_its_device),
	};

	return run_tests_apart(argc, argv, tests);
}
