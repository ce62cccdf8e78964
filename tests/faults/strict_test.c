/* --strict: as unkind as hardware may legally be. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/support.h"

enum {
	DEPTH = 5
};

static struct endpoint *open_strict(struct endpoint_options options)
{
	configure("SHADOWNIC_STRICT", "1");
	return endpoint_open(options);
}

static struct endpoint_options shallow(enum ibv_qp_type type)
{
	struct endpoint_options options = short_timeout_options(type);

	options.cap = (struct ibv_qp_cap){ DEPTH, DEPTH, 3, 3, 7 };
	return options;
}

static void dead_device_completes_nothing_more_and_takes_posts_until_full(void **state)
{
	struct endpoint *near = open_strict(shallow(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("device-fatal,after=1");
	post_receives(near, 10, 2);
	post_sends(near, IBV_WR_RDMA_WRITE, 1, 2);
	expect_own_event(near, IBV_EVENT_DEVICE_FATAL);
	expect_success(near->send_cq, 1);
	post_sends(near, IBV_WR_RDMA_WRITE, 3, DEPTH - 1);
	post_receives(near, 12, DEPTH - 2);
	assert_int_equal(try_send(near, IBV_WR_SEND, 9, 0), ENOMEM);
	assert_int_equal(try_recv(near, 19, NULL, 0), ENOMEM);
	expect_far_to_time_out(far);
	expect_no_wc(near->send_cq);
	expect_no_wc(near->recv_cq);
	remote_close(far);
	close_dead(near);
}

static void dead_device_fails_control_verbs_with_eio(void **state)
{
	struct endpoint_options options = short_timeout_options(IBV_QPT_UD);

	options.with_srq = true;

	struct endpoint *near = open_strict(options);
	struct ibv_qp_init_attr init = endpoint_qp_attributes(near);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	endpoint_bring_to(near, near->local, IBV_QPS_RTS);
	inject("device-fatal");
	expect_refusal(ibv_alloc_pd(near->context), EIO);
	expect_refusal(ibv_reg_mr(near->pd, near->buffer, MTU, 0), EIO);
	expect_refusal(ibv_create_cq(near->context, 1, NULL, NULL, 0), EIO);
	expect_refusal(ibv_create_qp(near->pd, &init), EIO);
	assert_int_equal(ibv_modify_qp(near->qp, &attr, IBV_QP_STATE), EIO);
	assert_int_equal(ibv_query_qp(near->qp, &attr, IBV_QP_STATE, &init), EIO);
	assert_int_equal(ibv_query_port(near->context, PORT, &(struct ibv_port_attr){ 0 }), EIO);
	assert_int_equal(ibv_query_device(near->context, &(struct ibv_device_attr){ 0 }), EIO);
	assert_int_equal(try_recv(near, 1, NULL, 0), 0);
	assert_int_equal(ibv_destroy_ah(near->ah), EIO);
	assert_int_equal(ibv_destroy_srq(near->srq), EIO);
	close_dead(near);
}

static void *expect_wait_for_completion_to_fail(void *channel)
{
	require(ibv_get_cq_event(channel, &(struct ibv_cq *){ NULL }, &(void *){ NULL }) == -1);
	assert_int_equal(errno, EIO);
	return NULL;
}

static void dead_device_wakes_a_sleeper_with_eio(void **state)
{
	struct endpoint_options options = short_timeout_options(IBV_QPT_RC);

	options.with_channel = true;

	struct endpoint *near = open_strict(options);

	endpoint_bring_to(near, near->local, IBV_QPS_RTS);
	post_receives(near, 1, 1);
	require(ibv_req_notify_cq(near->recv_cq, 0) == 0);

	pthread_t sleeper = thread_start(expect_wait_for_completion_to_fail, near->channel);

	let_settle();
	inject("device-fatal");
	thread_finish(sleeper);
	require(is_readable(near->channel->fd));
	expect_wait_for_completion_to_fail(near->channel);
	close_dead(near);
}

static void error_completion_has_only_its_four_defined_fields_right(void **state)
{
	struct endpoint *near = open_strict(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	inject("cqe-error,vendor=0x1c6");

	struct ibv_wc wc = expect_write(near, IBV_WC_RETRY_EXC_ERR);

	require(wc.qp_num == near->local.qpn && wc.vendor_err == 0x1c6);
	require((wc.opcode & IBV_WC_RECV) && (wc.wc_flags & IBV_WC_WITH_IMM));
	require(wc.byte_len > near->options.size);
	remote_connect(far, near);
	assert_int_equal(expect_write(near, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
	close_both(near, far);
}

static void queues_have_and_report_the_size_that_was_asked_for(void **state)
{
	struct endpoint *near = open_strict(shallow(IBV_QPT_RC));
	struct ibv_qp_init_attr init = endpoint_qp_attributes(near);
	struct ibv_srq_init_attr shared = { .attr = { DEPTH, 3 } };
	struct ibv_qp *qp = ibv_create_qp(near->pd, &init);
	struct ibv_sge sges[4] = { 0 };
	struct request request;

	require(qp && ibv_destroy_qp(qp) == 0);
	assert_memory_equal(&init.cap, &near->options.cap, sizeof(init.cap));
	assert_int_equal(near->send_cq->cqe, DEPTH);

	endpoint_bring_to(near, near->local, IBV_QPS_RTS);
	move_qp(near->qp, IBV_QPS_SQD);
	request_init(&request, near, IBV_WR_SEND, 1, 8);
	request.wr.send_flags |= IBV_SEND_INLINE;
	assert_int_equal(request_try(near, &request), EINVAL);
	post_sends(near, IBV_WR_SEND, 1, DEPTH);
	assert_int_equal(try_send(near, IBV_WR_SEND, 9, 0), ENOMEM);

	for (int on_srq = 0; on_srq < 2; on_srq++) {
		near->srq = on_srq ? ibv_create_srq(near->pd, &shared) : NULL;
		assert_int_equal(try_recv(near, 9, sges, 4), EINVAL);
		post_receives(near, 1, DEPTH);
		assert_int_equal(try_recv(near, 9, NULL, 0), ENOMEM);
	}
	require(near->srq && shared.attr.max_wr == DEPTH && shared.attr.max_sge == 3);
	endpoint_close(near);
}

/* One acknowledgement, and so one CQE, covers a chain of WRITEs. */
static void cq_overruns_by_its_count_of_completions_and_then_fails_every_poll(void **state)
{
	struct endpoint_options options = short_timeout_options(IBV_QPT_RC);
	struct ibv_wc wc;

	options.cq_size = DEPTH;

	struct endpoint *near = open_strict(options);

	endpoint_bring_to(near, near->local, IBV_QPS_RTS);
	for (int round = 0; round < 3; round++) {
		post_sends(near, IBV_WR_RDMA_WRITE, 0, DEPTH);
		let_settle();
		for (uint64_t id = 0; id < DEPTH; id++)
			expect_success(near->send_cq, id);
	}
	expect_quiet(near);
	post_sends(near, IBV_WR_RDMA_WRITE, 0, DEPTH + 1);
	expect_cq_to_fail(near->send_cq, near->qp, NULL);
	for (int i = 0; i < 3; i++)
		require(ibv_poll_cq(near->send_cq, 1, &wc) < 0);
	endpoint_close(near);
}

static void cq_error_fails_every_poll_of_that_cq_alone(void **state)
{
	struct endpoint *near = open_strict(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);

	post_receives(near, 1, 1);
	inject("cq-error");
	expect_cq_to_fail(near->send_cq, near->qp, NULL);
	require(ibv_poll_cq(near->send_cq, 1, &(struct ibv_wc){ 0 }) < 0);
	expect_flush(near->recv_cq, 1);
	expect_far_to_time_out(far);
	remote_close(far);
	endpoint_close(near);
}

/* Each queue's own order holds. Returns whether a receive was the first of all. */
static bool receive_comes_first(struct endpoint *near)
{
	uint64_t next[] = { 0, 0 };
	bool receive_is_first = false;
	struct ibv_wc wc;

	post_receives(near, 0, 2);
	post_sends(near, IBV_WR_SEND, 0, 2);
	for (int i = 0; i < 4; i++) {
		require(await_wc(near->send_cq, &wc) && wc.status == IBV_WC_SUCCESS);
		require(wc.wr_id == next[wc.opcode == IBV_WC_RECV]++);
		receive_is_first |= i == 0 && wc.opcode == IBV_WC_RECV;
	}
	return receive_is_first;
}

static void completions_of_different_queues_come_in_either_order(void **state)
{
	struct endpoint *near = open_strict(short_timeout_options(IBV_QPT_RC));
	struct ibv_qp_init_attr init = endpoint_qp_attributes(near);

	init.recv_cq = near->send_cq;
	require(ibv_destroy_qp(near->qp) == 0 && (near->qp = ibv_create_qp(near->pd, &init)));
	near->local.qpn = near->qp->qp_num;
	endpoint_bring_to(near, near->local, IBV_QPS_RTS);
	eventually(receive_comes_first(near));
	eventually(!receive_comes_first(near));
	endpoint_close(near);
}

/* The mistake of using a buffer again before its completion. The device's read is the race. */
__attribute__((no_sanitize("thread"))) static bool
sends_what_was_stored_after_the_post(struct endpoint *near, struct remote *far, unsigned flags)
{
	struct request request;

	fill(near, 0);
	request_init(&request, near, IBV_WR_RDMA_WRITE, 1, 1);
	request.wr.send_flags |= flags;
	request_post(near, &request);
	*(volatile uint8_t *)near->buffer = 1;
	expect_success(near->send_cq, 1);
	return *remote_memory(far, 1);
}

static void buffer_is_read_after_the_post_returns_unless_it_is_inline(void **state)
{
	struct endpoint *near = open_strict(short_timeout_options(IBV_QPT_RC));
	struct remote *far = remote_open_to(near);
	unsigned late = 0;

	for (int i = 0; i < 40; i++) {
		late += sends_what_was_stored_after_the_post(near, far, 0);
		require(!sends_what_was_stored_after_the_post(near, far, IBV_SEND_INLINE));
	}
	/* Only a test that is preempted right after its post sees the old byte. */
	assert_in_range(late, 10, 40);
	close_both(near, far);
}

static void iova_must_lie_as_far_into_its_page_as_the_address(void **state)
{
	struct endpoint *near = open_strict(short_timeout_options(IBV_QPT_RC));

	expect_refusal(ibv_reg_mr_iova(near->pd, near->buffer, MTU, 8, 0), EINVAL);
	endpoint_close(near);
}

static void datagram_that_is_too_long_fails_its_receive(void **state)
{
	struct endpoint *near = open_strict(short_timeout_options(IBV_QPT_UD));

	endpoint_bring_to(near, near->local, IBV_QPS_RTS);
	post_recv(near, 1, 0, GRH_BYTES + 7);
	post_send(near, IBV_WR_SEND, 2, 8);
	expect_wc(near->recv_cq, 1, IBV_WC_LOC_LEN_ERR);
	expect_state(near->qp, IBV_QPS_ERR);
	endpoint_close(near);
}

static void only_a_wr_that_brings_data_has_a_length(void **state)
{
	struct endpoint *near = open_strict(short_timeout_options(IBV_QPT_RC));

	endpoint_bring_to(near, near->local, IBV_QPS_RTS);
	assert_int_not_equal(expect_write(near, IBV_WC_SUCCESS).byte_len, MESSAGE);
	post_send(near, IBV_WR_RDMA_READ, 1, MESSAGE);
	assert_int_equal(expect_success(near->send_cq, 1).byte_len, MESSAGE);
	endpoint_close(near);
}

static void reading_a_field_that_was_not_asked_for_crashes(void **state)
{
	struct endpoint *near = open_strict(short_timeout_options(IBV_QPT_RC));
	struct ibv_cq_ex *cq = ibv_create_cq_ex(
		near->context,
		&(struct ibv_cq_init_attr_ex){ .cqe = 1, .wc_flags = IBV_WC_EX_WITH_QP_NUM });
	int status;

	require(cq && ibv_wc_read_qp_num(cq) == 0);

	pid_t child = fork();

	if (child == 0) {
		(void)signal(SIGSEGV, SIG_DFL);
		(void)ibv_wc_read_byte_len(cq);
		_exit(0);
	}
	require(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
	assert_int_equal(WTERMSIG(status), SIGSEGV);
	require(ibv_destroy_cq(ibv_cq_ex_to_cq(cq)) == 0);
	endpoint_close(near);
}

static void first_request_to_a_qp_in_rtr_raises_comm_est(void **state)
{
	struct endpoint *near = open_strict(endpoint_defaults(IBV_QPT_RC));
	struct endpoint *target = endpoint_open(near->options);

	endpoint_bring_to(target, near->local, IBV_QPS_RTR);
	endpoint_bring_to(near, target->local, IBV_QPS_RTS);
	expect_write(near, IBV_WC_SUCCESS);
	expect_event(target->context, IBV_EVENT_COMM_EST, target->qp);
	expect_write(near, IBV_WC_SUCCESS);
	expect_quiet(target);
	endpoint_close(target);
	endpoint_close(near);
}

static void address_that_nobody_answers_for_times_out(void **state)
{
	struct endpoint *near = open_strict(endpoint_defaults(IBV_QPT_RC));
	struct ibv_qp_attr attr;

	endpoint_bring_to(near, near->local, IBV_QPS_INIT);

	int mask = endpoint_step(near, IBV_QPS_RTR, &attr);

	attr.ah_attr.grh.dgid.raw[15] ^= 0x40;
	expect_refusal(ibv_create_ah(near->pd, &attr.ah_attr), ETIMEDOUT);
	assert_int_equal(ibv_modify_qp(near->qp, &attr, mask), ETIMEDOUT);
	attr.ah_attr.grh.dgid = near->local.gid;
	inject("port-down");
	assert_int_equal(ibv_modify_qp(near->qp, &attr, mask), ETIMEDOUT);
	heal("port-down");
	assert_int_equal(ibv_modify_qp(near->qp, &attr, mask), 0);
	endpoint_close(near);
}

static void controlled_qkey_needs_a_privilege(void **state)
{
	struct endpoint *near = open_strict(endpoint_defaults(IBV_QPT_UD));
	struct ibv_qp_attr attr;
	int mask = endpoint_step(near, IBV_QPS_INIT, &attr);

	attr.qkey = 0x80000000;
	assert_int_equal(ibv_modify_qp(near->qp, &attr, mask), EPERM);
	attr.qkey = 0x7fffffff;
	assert_int_equal(ibv_modify_qp(near->qp, &attr, mask), 0);
	endpoint_close(near);
}

/* Returns the errno of registering a mapping of the file. */
static int register_file(struct endpoint *near, int fd, int flags, int access)
{
	require(ftruncate(fd, MTU) == 0);

	void *file = mmap(NULL, MTU, PROT_READ | PROT_WRITE, flags, fd, 0);
	struct ibv_mr *mr = ibv_reg_mr(near->pd, file, MTU, access);
	int error = mr ? 0 : errno;

	require((!mr || ibv_dereg_mr(mr) == 0) && munmap(file, MTU) == 0);
	return error;
}

static void shared_file_on_a_disk_cannot_be_registered_for_writing(void **state)
{
	int on_disk = open("/var/tmp", O_TMPFILE | O_RDWR, 0600);
	struct stat file;

	if (on_disk < 0 || fstat(on_disk, &file) || !major(file.st_dev))
		skip();

	struct endpoint *near = open_strict(endpoint_defaults(IBV_QPT_RC));
	int in_memory = memfd_create("region", 0);

	assert_int_equal(register_file(near, on_disk, MAP_SHARED, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	assert_int_equal(register_file(near, on_disk, MAP_SHARED, IBV_ACCESS_REMOTE_READ), 0);
	assert_int_equal(register_file(near, on_disk, MAP_PRIVATE, IBV_ACCESS_LOCAL_WRITE), 0);
	assert_int_equal(register_file(near, in_memory, MAP_SHARED, IBV_ACCESS_LOCAL_WRITE), 0);
	require(close(on_disk) == 0 && close(in_memory) == 0);
	endpoint_close(near);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(dead_device_completes_nothing_more_and_takes_posts_until_full),
		cmocka_unit_test(dead_device_fails_control_verbs_with_eio),
		cmocka_unit_test(dead_device_wakes_a_sleeper_with_eio),
		cmocka_unit_test(error_completion_has_only_its_four_defined_fields_right),
		cmocka_unit_test(queues_have_and_report_the_size_that_was_asked_for),
		cmocka_unit_test(cq_overruns_by_its_count_of_completions_and_then_fails_every_poll),
		cmocka_unit_test(cq_error_fails_every_poll_of_that_cq_alone),
		cmocka_unit_test(completions_of_different_queues_come_in_either_order),
		cmocka_unit_test(buffer_is_read_after_the_post_returns_unless_it_is_inline),
		cmocka_unit_test(datagram_that_is_too_long_fails_its_receive),
		cmocka_unit_test(iova_must_lie_as_far_into_its_page_as_the_address),
		cmocka_unit_test(only_a_wr_that_brings_data_has_a_length),
		cmocka_unit_test(reading_a_field_that_was_not_asked_for_crashes),
		cmocka_unit_test(first_request_to_a_qp_in_rtr_raises_comm_est),
		cmocka_unit_test(address_that_nobody_answers_for_times_out),
		cmocka_unit_test(controlled_qkey_needs_a_privilege),
		cmocka_unit_test(shared_file_on_a_disk_cannot_be_registered_for_writing),
	};

	return run_tests_apart(argc, argv, tests);
}
