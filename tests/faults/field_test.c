/* Situations in which programs have hung, crashed or leaked in production, each from a rule. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "support/support.h"

static struct endpoint *open_and_lose_strict_device(void)
{
	configure("SHADOWNIC_STRICT", "1");

	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));

	endpoint_bring_to(near, near->local, IBV_QPS_RTS);
	post_receives(near, 1, 4);
	inject("device-fatal");
	expect_own_event(near, IBV_EVENT_DEVICE_FATAL);
	return near;
}

static void teardown_after_a_fatal_error_fails_with_eio(void **state)
{
	close_dead(open_and_lose_strict_device());
}

static void teardown_after_a_fatal_error_succeeds_if_the_variable_allows(void **state)
{
	configure("RDMAV_ALLOW_DISASSOC_DESTROY", "1");
	endpoint_close(open_and_lose_strict_device());
}

static void xrc_domain_closes_after_a_fatal_error_if_the_variable_allows(void **state)
{
	configure("SHADOWNIC_STRICT", "1");
	configure("RDMAV_ALLOW_DISASSOC_DESTROY", "1");

	struct ibv_context *context = open_device(0);
	struct ibv_xrcd_init_attr init = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
		.oflags = O_CREAT,
	};
	struct ibv_xrcd *xrcd = ibv_open_xrcd(context, &init);
	struct ibv_async_event event;

	require(xrcd);
	inject("device-fatal");
	require(ibv_get_async_event(context, &event) == 0);
	ibv_ack_async_event(&event);
	assert_int_equal(ibv_close_xrcd(xrcd), 0);
	assert_int_equal(ibv_close_device(context), 0);
}

static void *read_events_to_their_end(void *context)
{
	struct ibv_async_event event;

	require(ibv_get_async_event(context, &event) == 0);
	assert_int_equal(event.event_type, IBV_EVENT_DEVICE_FATAL);
	ibv_ack_async_event(&event);
	set_nonblocking(((struct ibv_context *)context)->async_fd);
	require(ibv_get_async_event(context, &event) == -1 && errno == EAGAIN);
	return NULL;
}

static void watch_for_events(struct peer *parent)
{
	struct ibv_context *context = open_device(0);

	peer_meet(parent);
	read_events_to_their_end(context);
	require(ibv_close_device(context) == 0);
}

static void event_thread_of_every_process_gets_the_fatal_event_and_no_other(void **state)
{
	configure("SHADOWNIC_STRICT", "1");

	struct ibv_context *context = open_device(0);
	struct peer peer = peer_start(watch_for_events, NULL);
	pthread_t thread = thread_start(read_events_to_their_end, context);

	peer_meet(&peer);
	let_settle();
	inject("device-fatal,scope=host");
	thread_finish(thread);
	peer_finish(&peer);
	require(ibv_close_device(context) == 0);
	heal("device-fatal");
}

static void receives_never_flush_after_a_disconnect(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("qp-stall,flush=no,state=err");
	post_receives(near, 1, 8);
	expect_send_arrives(near, far);
	move_qp(near->qp, IBV_QPS_ERR);
	require(has_fired("qp-stall"));
	close_both(near, far);
}

static struct endpoint *open_on_srq(void)
{
	struct endpoint_options options = short_timeout_options(IBV_QPT_RC);

	options.with_srq = true;
	return endpoint_open(options);
}

static void qp_on_a_shared_srq_is_destroyed_with_completions_due(void **state)
{
	struct endpoint *near = open_on_srq();
	struct endpoint sibling = *near;

	sibling.qp = endpoint_create_qp(near);
	sibling.local.qpn = sibling.qp->qp_num;

	struct remote *far = remote_open_to(near);
	struct remote *siblings_far = remote_open_to(&sibling);

	inject("event-delay,event=qp-last-wqe-reached,by=60min");
	inject("qp-fatal,op=recv,nth-qp=2,after=1");
	post_receives(near, 1, 3);
	remote_post_send(siblings_far, IBV_WR_SEND, 1, MESSAGE);
	remote_post_send(siblings_far, IBV_WR_SEND, 2, MESSAGE);
	expect_own_event(&sibling, IBV_EVENT_QP_FATAL);
	remote_post_send(far, IBV_WR_SEND, 3, MESSAGE);
	remote_expect_success(far, SENDS, 3);
	require(ibv_destroy_qp(sibling.qp) == 0 && has_fired("event-delay"));
	assert_int_equal(expect_success(near->recv_cq, 3).qp_num, near->local.qpn);
	remote_close(siblings_far);
	close_both(near, far);
}

static void marker_drains_a_qp_on_a_device_with_no_last_wqe_event(void **state)
{
	struct endpoint *near = open_on_srq();
	struct remote *far = remote_open_to(near);

	inject("event-drop,event=qp-last-wqe-reached,every=1");
	post_sends(near, IBV_WR_SEND, 1, 3);
	move_qp(near->qp, IBV_QPS_ERR);
	post_send(near, IBV_WR_SEND, 4, 0);
	expect_flushes(near->send_cq, 1, 4);
	require(has_fired("event-drop"));
	close_both(near, far);
}

static void receives_that_the_program_holds_are_not_flushed(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	remote_inject(far, "qp-fatal,op=recv,after=3");
	remote_post_receives(far, 0, 8);
	post_sends(near, IBV_WR_SEND, 0, 4);
	for (uint64_t id = 0; id < 8; id++)
		remote_expect_wc(far, RECEIVES, id, id < 3 ? IBV_WC_SUCCESS : IBV_WC_WR_FLUSH_ERR);
	for (uint64_t id = 0; id < 4; id++)
		expect_wc(near->send_cq, id, id < 3 ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
	remote_expect_event(far, IBV_EVENT_QP_FATAL);
	close_both(near, far);
}

static void qps_of_one_rail_stay_in_error_after_its_link_returns(void **state)
{
	enum {
		RAILS = 8,
		BROKEN = 5
	};
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);
	struct endpoint *near[RAILS];
	struct remote *far[RAILS];

	configure("SHADOWNIC_DEVICES", "8");
	configure("SHADOWNIC_TIME_SCALE", "0.001");
	options.timeout = 20;
	for (int rail = 0; rail < RAILS; rail++) {
		options.device = rail;
		near[rail] = endpoint_open(options);
		far[rail] = remote_open_to(near[rail]);
	}
	inject("port-down,dev=shadow%d,after=0", BROKEN);
	for (int rail = 0; rail < RAILS; rail++)
		expect_write(near[rail], rail == BROKEN ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);
	expect_own_event(near[BROKEN], IBV_EVENT_PORT_ERR);
	heal("port-down");
	expect_own_event(near[BROKEN], IBV_EVENT_PORT_ACTIVE);
	for (int rail = 0; rail < RAILS; rail++) {
		expect_write(near[rail], rail == BROKEN ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS);
		close_both(near[rail], far[rail]);
	}
}

static void lost_doorbell_gives_no_completion_and_no_timeout(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("qp-stall,after=0");
	fill(near, MESSAGE);
	post_sends(near, IBV_WR_RDMA_WRITE, 1, near->options.cap.max_send_wr);
	/* Three times as long as the retries would last. */
	sleep_ms(100);
	assert_int_equal(state_of(near->qp), IBV_QPS_RTS);
	expect_landed(remote_memory(far, MESSAGE), 0, MESSAGE);
	close_both(near, far);
}

static void link_returns_and_its_event_is_lost(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("event-drop,event=port-active");
	inject("port-down,for=20ms");
	expect_own_event(near, IBV_EVENT_PORT_ERR);
	eventually(has_fired("event-drop"));
	assert_int_equal(port_state(near->context), IBV_PORT_ACTIVE);
	expect_send_arrives(near, far);
	close_both(near, far);
}

static void port_is_active_before_it_carries_traffic(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("partition");
	inject("port-down,for=20ms");
	expect_own_event(near, IBV_EVENT_PORT_ERR);
	expect_own_event(near, IBV_EVENT_PORT_ACTIVE);
	expect_write(near, IBV_WC_RETRY_EXC_ERR);
	heal("partition");
	remote_connect(far, near);
	expect_send_arrives(near, far);
	close_both(near, far);
}

static void reset_before_the_retries_end_discards_writes_without_completions(void **state)
{
	struct endpoint_options options = short_timeout_options(IBV_QPT_RC);

	options.timeout = TIMEOUT_OF_HOURS;

	struct endpoint *near = endpoint_open(options);
	struct remote *far = remote_open_to(near);

	remote_inject(far, "kill,op=incoming");
	post_sends(near, IBV_WR_RDMA_WRITE, 1, 8);
	remote_expect_killed(far);
	far = remote_open_to(near);
	expect_send_arrives(near, far);
	close_both(near, far);
}

static void each_new_qp_dies_of_the_same_error_at_both_ends(void **state)
{
	struct endpoint_options options = short_timeout_options(IBV_QPT_RC);

	configure("SHADOWNIC_FAULT", "cqe-error,status=remote-access,op=write,every=1;"
	                             "cqe-error,status=remote-invalid-request,op=read,every=1");
	for (int attempt = 0; attempt < 4; attempt++) {
		struct endpoint *near = endpoint_open(options);
		struct remote *far = remote_open_to(near);
		bool reads = attempt % 2;

		post_send(near, reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 1, MESSAGE);
		expect_wc(near->send_cq, 1, reads ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_ACCESS_ERR);
		remote_expect_event(far, reads ? IBV_EVENT_QP_REQ_ERR : IBV_EVENT_QP_ACCESS_ERR);
		close_both(near, far);
	}
}

static void *read_one_event(void *context)
{
	struct ibv_async_event event;

	require(ibv_get_async_event(context, &event) == 0);
	ibv_ack_async_event(&event);
	return event.event_type == IBV_EVENT_GID_CHANGE ? context : NULL;
}

static void address_change_reaches_one_of_the_threads_that_share_a_descriptor(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);
	pthread_t one = thread_start(read_one_event, near->context);
	pthread_t other = thread_start(read_one_event, near->context);

	inject("gid-change");
	expect_write(near, IBV_WC_RETRY_EXC_ERR);
	inject("port-down");
	require(!thread_finish(one) != !thread_finish(other));
	close_both(near, far);
}

static void killed_peer_leaves_no_send_or_receive_without_a_completion(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	remote_inject(far, "kill,op=incoming,after=2");
	post_receives(near, 10, 8);
	post_sends(near, IBV_WR_RDMA_READ, 0, 8);
	remote_expect_killed(far);
	expect_success(near->send_cq, 0);
	expect_success(near->send_cq, 1);
	expect_wc(near->send_cq, 2, IBV_WC_RETRY_EXC_ERR);
	expect_flushes(near->send_cq, 3, 5);
	expect_flushes(near->recv_cq, 10, 8);
	expect_quiet(near);
	endpoint_close(near);
}

static void flushed_receive_does_not_look_like_a_receive(void **state)
{
	configure("SHADOWNIC_STRICT", "1");

	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));

	endpoint_bring_to(near, near->local, IBV_QPS_RTS);
	post_receives(near, 1, 1);
	inject("qp-fatal");
	require(!(expect_flush(near->recv_cq, 1).opcode & IBV_WC_RECV));
	endpoint_close(near);
}

static void *destroy_cq(void *cq)
{
	require(ibv_destroy_cq(cq) == 0);
	return NULL;
}

static bool has_line(const char *path, const char *text)
{
	FILE *file = fopen(path, "r");
	char line[256];
	bool found = false;

	require(file);
	while (fgets(line, sizeof(line), file))
		found |= strstr(line, text) != NULL;
	require(fclose(file) == 0);
	return found;
}

static void destroy_that_waits_for_an_acknowledgement_says_so(void **state)
{
	struct endpoint_options options = short_timeout_options(IBV_QPT_RC);
	char log[] = "log-XXXXXX";
	struct ibv_cq *cq;

	require(close(mkstemp(log)) == 0);
	configure("SHADOWNIC_LOG", log);
	options.with_channel = true;

	struct endpoint *near = endpoint_open(options);

	endpoint_bring_to(near, near->local, IBV_QPS_RTS);
	post_receives(near, 1, 1);
	require(ibv_req_notify_cq(near->recv_cq, 0) == 0);
	inject("qp-fatal");
	require(ibv_get_cq_event(near->channel, &cq, &(void *){ NULL }) == 0);
	require(ibv_destroy_qp(near->qp) == 0);

	pthread_t destroyer = thread_start(destroy_cq, cq);

	eventually((sleep_ms(20), has_line(log, "ibv_destroy_cq is waiting for the program")));
	ibv_ack_cq_events(cq, 1);
	thread_finish(destroyer);
	near->qp = NULL;
	near->recv_cq = NULL;
	endpoint_close(near);
	require(unlink(log) == 0);
}

static unsigned count_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	unsigned count = 0;

	require(folder);
	while (readdir(folder))
		count++;
	require(closedir(folder) == 0);
	return count;
}

/* Sets up as far as it can and takes that down again. Returns how many steps succeeded. */
static unsigned set_up(struct ibv_device *device)
{
	struct ibv_port_attr port;
	struct ibv_context *context = ibv_open_device(device);
	bool has_port = context && ibv_query_port(context, PORT, &port) == 0;
	struct ibv_pd *pd = has_port ? ibv_alloc_pd(context) : NULL;
	struct ibv_comp_channel *channel = pd ? ibv_create_comp_channel(context) : NULL;
	struct ibv_cq *cq = channel ? ibv_create_cq(context, 1, NULL, channel, 0) : NULL;
	unsigned steps = !!context + has_port + !!pd + !!channel + !!cq;

	require(!cq || ibv_destroy_cq(cq) == 0);
	require(!channel || ibv_destroy_comp_channel(channel) == 0);
	require(!pd || ibv_dealloc_pd(pd) == 0);
	require(!context || ibv_close_device(context) == 0);
	return steps;
}

static void each_step_of_a_set_up_fails_in_turn_and_nothing_leaks(void **state)
{
	const char *const steps[] = { "ibv_open_device", "ibv_query_port", "ibv_alloc_pd",
		                      "ibv_create_comp_channel", "ibv_create_cq" };
	struct ibv_device **devices = ibv_get_device_list(NULL);

	require(devices && set_up(devices[0]) == COUNT_OF(steps));

	unsigned descriptors = count_descriptors();

	for (unsigned i = 0; i < COUNT_OF(steps); i++) {
		inject("verb-fail,verb=%s", steps[i]);
		assert_int_equal(set_up(devices[0]), i);
		assert_int_equal(count_descriptors(), descriptors);
	}
	assert_int_equal(set_up(devices[0]), COUNT_OF(steps));
	ibv_free_device_list(devices);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(teardown_after_a_fatal_error_fails_with_eio),
		cmocka_unit_test(teardown_after_a_fatal_error_succeeds_if_the_variable_allows),
		cmocka_unit_test(xrc_domain_closes_after_a_fatal_error_if_the_variable_allows),
		cmocka_unit_test(event_thread_of_every_process_gets_the_fatal_event_and_no_other),
		cmocka_unit_test(receives_never_flush_after_a_disconnect),
		cmocka_unit_test(qp_on_a_shared_srq_is_destroyed_with_completions_due),
		cmocka_unit_test(marker_drains_a_qp_on_a_device_with_no_last_wqe_event),
		cmocka_unit_test(receives_that_the_program_holds_are_not_flushed),
		cmocka_unit_test(qps_of_one_rail_stay_in_error_after_its_link_returns),
		cmocka_unit_test(lost_doorbell_gives_no_completion_and_no_timeout),
		cmocka_unit_test(link_returns_and_its_event_is_lost),
		cmocka_unit_test(port_is_active_before_it_carries_traffic),
		cmocka_unit_test(reset_before_the_retries_end_discards_writes_without_completions),
		cmocka_unit_test(each_new_qp_dies_of_the_same_error_at_both_ends),
		cmocka_unit_test(address_change_reaches_one_of_the_threads_that_share_a_descriptor),
		cmocka_unit_test(killed_peer_leaves_no_send_or_receive_without_a_completion),
		cmocka_unit_test(flushed_receive_does_not_look_like_a_receive),
		cmocka_unit_test(destroy_that_waits_for_an_acknowledgement_says_so),
		cmocka_unit_test(each_step_of_a_set_up_fails_in_turn_and_nothing_leaks),
	};

	return run_tests_apart(argc, argv, tests);
}
