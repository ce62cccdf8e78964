/* The faults that target a QP: qp-fatal, cq-error, srq-error, qp-stall, cqe-duplicate and
 * cqe-garbage. */
#include "support/support.h"

static void qp_fatal_flushes_here_and_the_peer_times_out(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("qp-fatal,after=1");
	expect_send_arrives(near, far);
	remote_fill(far, 0);
	post_receives(near, 10, 2);
	post_sends(near, IBV_WR_RDMA_WRITE, 1, 3);
	expect_own_event(near, IBV_EVENT_QP_FATAL);
	require(has_fired("qp-fatal"));
	assert_int_equal(state_of(near->qp), IBV_QPS_ERR);
	expect_flushes(near->send_cq, 1, 3);
	expect_flushes(near->recv_cq, 10, 2);
	expect_far_to_time_out(far);
	expect_landed(remote_memory(far, MESSAGE), 0, MESSAGE);

	remote_connect(far, near);
	expect_send_arrives(near, far);
	close_both(near, far);
}

static void qp_fatal_on_an_srq_flushes_only_the_receive_that_it_took(void **state)
{
	struct endpoint_options options = short_timeout_options(IBV_QPT_RC);

	options.with_srq = true;

	struct endpoint *near = endpoint_open(options);
	struct remote *far = remote_open_to(near);

	remote_inject(far, "qp-fatal,op=recv,after=1");
	remote_post_receives(far, 1, 3);
	post_sends(near, IBV_WR_SEND, 1, 2);
	expect_success(near->send_cq, 1);
	expect_wc(near->send_cq, 2, IBV_WC_RETRY_EXC_ERR);
	expect_own_event(near, IBV_EVENT_QP_LAST_WQE_REACHED);
	remote_expect_event(far, IBV_EVENT_QP_FATAL);
	remote_expect_event(far, IBV_EVENT_QP_LAST_WQE_REACHED);
	require(remote_has_fired(far, "qp-fatal"));
	remote_expect_success(far, RECEIVES, 1);
	remote_expect_flush(far, RECEIVES, 2);
	close_both(near, far);
}

static void cq_error_fails_every_qp_of_the_cq(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);
	struct endpoint sibling = *near;

	sibling.qp = endpoint_create_qp(near);
	endpoint_bring_to(&sibling, far->address, IBV_QPS_INIT);
	inject("cq-error,after=1");
	post_receives(near, 10, 2);
	post_send(near, IBV_WR_RDMA_WRITE, 1, MESSAGE);
	expect_success(near->send_cq, 1);
	fill(near, MESSAGE);
	post_sends(near, IBV_WR_RDMA_WRITE, 2, 2);
	expect_cq_to_fail(near->send_cq, near->qp, sibling.qp);
	require(has_fired("cq-error"));
	assert_int_equal(state_of(near->qp), IBV_QPS_ERR);
	assert_int_equal(state_of(sibling.qp), IBV_QPS_ERR);
	expect_flushes(near->send_cq, 2, 2);
	expect_flushes(near->recv_cq, 10, 2);
	expect_far_to_time_out(far);
	expect_landed(remote_memory(far, MESSAGE), 0, MESSAGE);
	require(ibv_destroy_qp(sibling.qp) == 0);
	close_both(near, far);
}

static void srq_error_fails_only_the_qps_of_the_srq(void **state)
{
	struct endpoint_options options = short_timeout_options(IBV_QPT_RC);
	struct endpoint *other = endpoint_open(options);
	struct remote *other_far = remote_open_to(other);

	options.with_srq = true;

	struct endpoint *near = endpoint_open(options);
	struct remote *far = remote_open_to(near);
	struct ibv_async_event event;

	inject("srq-error,after=0");
	expect_write(other, IBV_WC_SUCCESS);
	require(!has_fired("srq-error"));
	post_receives(near, 1, 1);
	expect_write(near, IBV_WC_WR_FLUSH_ERR);
	require(ibv_get_async_event(near->context, &event) == 0);
	require(event.event_type == IBV_EVENT_SRQ_ERR && event.element.srq == near->srq);
	ibv_ack_async_event(&event);
	expect_own_event(near, IBV_EVENT_QP_FATAL);
	expect_own_event(near, IBV_EVENT_QP_LAST_WQE_REACHED);
	expect_both_quiet(near, far);

	/* The SRQ stays broken, and fails each QP that needs a receive from it. */
	remote_connect(far, near);
	remote_post_send(far, IBV_WR_SEND, 1, MESSAGE);
	remote_expect_wc(far, SENDS, 1, IBV_WC_RETRY_EXC_ERR);
	remote_expect_event(far, IBV_EVENT_QP_LAST_WQE_REACHED);
	expect_own_event(near, IBV_EVENT_QP_FATAL);
	expect_own_event(near, IBV_EVENT_QP_LAST_WQE_REACHED);
	expect_write(other, IBV_WC_SUCCESS);
	close_both(near, far);
	close_both(other, other_far);
}

static void cq_error_at_a_receive_breaks_the_receive_cq(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("cq-error,op=recv,after=1");
	post_receives(near, 1, 3);
	remote_post_send(far, IBV_WR_SEND, 1, MESSAGE);
	remote_post_send(far, IBV_WR_SEND, 2, MESSAGE);
	remote_expect_success(far, SENDS, 1);
	remote_expect_wc(far, SENDS, 2, IBV_WC_RETRY_EXC_ERR);
	expect_cq_to_fail(near->recv_cq, near->qp, NULL);
	require(has_fired("cq-error"));
	expect_success(near->recv_cq, 1);
	expect_flushes(near->recv_cq, 2, 2);
	close_both(near, far);
}

/* Leaves WRITEs 1 and 2 and receive 10 outstanding. */
static void stall(struct endpoint *near, struct remote *far, const char *rule)
{
	inject("%s", rule);
	fill(near, MESSAGE);
	post_receives(near, 10, 1);
	post_sends(near, IBV_WR_RDMA_WRITE, 1, 2);
	eventually(has_fired("qp-stall"));
	expect_both_quiet(near, far);
	assert_int_equal(state_of(near->qp), IBV_QPS_RTS);
	expect_landed(remote_memory(far, MESSAGE), 0, MESSAGE);
}

static void stalled_qp_goes_on_once_healed(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	stall(near, far, "qp-stall,after=0");
	heal("qp-stall");
	expect_success(near->send_cq, 1);
	expect_success(near->send_cq, 2);
	expect_landed(remote_memory(far, MTU), MESSAGE, MTU);
	close_both(near, far);
}

static void stalled_qp_answers_nothing_and_flushes_in_err(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	stall(near, far, "qp-stall,after=0");
	expect_far_to_time_out(far);
	expect_quiet(near);
	move_qp(near->qp, IBV_QPS_ERR);
	expect_flushes(near->send_cq, 1, 2);
	expect_flush(near->recv_cq, 10);
	close_both(near, far);
}

static void stall_with_no_flush_can_still_be_destroyed(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	stall(near, far, "qp-stall,after=0,flush=no");
	move_qp(near->qp, IBV_QPS_ERR);
	post_send(near, IBV_WR_SEND, 3, 0);
	expect_far_to_time_out(far);
	close_both(near, far);
}

static void withheld_flushes_come_once_healed(void **state)
{
	struct endpoint *near = endpoint_open(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	stall(near, far, "qp-stall,after=0,flush=no");
	move_qp(near->qp, IBV_QPS_ERR);
	expect_both_quiet(near, far);
	heal("qp-stall");
	expect_flushes(near->send_cq, 1, 2);
	expect_flush(near->recv_cq, 10);
	expect_landed(remote_memory(far, MESSAGE), 0, MESSAGE);
	close_both(near, far);
}

/* The CQs are exactly as deep as the queues, and fill up: a false CQE must not overrun them. */
static void check_absorbed(const char *kind, enum ibv_qp_type type, bool with_srq)
{
	struct endpoint_options options = short_timeout_options(type);
	unsigned depth = options.cap.max_send_wr;

	options.with_srq = with_srq;

	struct endpoint *near = endpoint_open(options);
	struct remote *far = remote_open_to(near);

	inject("%s,every=1,name=sends", kind);
	inject("%s,every=1,op=recv,name=receives", kind);
	for (uint64_t first = 0; first < 3 * depth; first += depth) {
		post_receives(near, first, depth);
		remote_post_receives(far, first, depth);
		for (uint64_t id = first; id < first + depth; id++) {
			post_send(near, IBV_WR_SEND, id, 0);
			remote_post_send(far, IBV_WR_SEND, id, 0);
		}
		for (uint64_t id = first; id < first + depth; id++) {
			expect_success(near->send_cq, id);
			expect_success(near->recv_cq, id);
			remote_expect_success(far, SENDS, id);
			remote_expect_success(far, RECEIVES, id);
		}
	}
	require(has_fired("sends") && has_fired("receives"));
	expect_send_arrives(near, far);
	heal(NULL);
	close_both(near, far);
}

static void check_absorbed_on_each_transport(const char *kind)
{
	check_absorbed(kind, IBV_QPT_RC, false);
	check_absorbed(kind, IBV_QPT_RC, true);
	check_absorbed(kind, IBV_QPT_UC, false);
	check_absorbed(kind, IBV_QPT_UD, false);
}

static void repeated_cqes_reach_neither_program(void **state)
{
	check_absorbed_on_each_transport("cqe-duplicate");
}

static void invented_cqes_reach_neither_program(void **state)
{
	check_absorbed_on_each_transport("cqe-garbage");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(qp_fatal_flushes_here_and_the_peer_times_out),
		cmocka_unit_test(qp_fatal_on_an_srq_flushes_only_the_receive_that_it_took),
		cmocka_unit_test(cq_error_fails_every_qp_of_the_cq),
		cmocka_unit_test(srq_error_fails_only_the_qps_of_the_srq),
		cmocka_unit_test(cq_error_at_a_receive_breaks_the_receive_cq),
		cmocka_unit_test(stalled_qp_goes_on_once_healed),
		cmocka_unit_test(stalled_qp_answers_nothing_and_flushes_in_err),
		cmocka_unit_test(stall_with_no_flush_can_still_be_destroyed),
		cmocka_unit_test(withheld_flushes_come_once_healed),
		cmocka_unit_test(repeated_cqes_reach_neither_program),
		cmocka_unit_test(invented_cqes_reach_neither_program),
	};

	return run_tests_apart(argc, argv, tests);
}
