/* What a forked child can do with a context that it shares with its parent. */
#include <sys/wait.h>
#include <unistd.h>

#include "harness/harness.h"

static struct pair pair;

static void open_pair(void)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.timeout = 8;
	options.with_channel = true;
	pair = pair_open(options);
}

static void in_child(void (*act)(void))
{
	pid_t pid = fork();
	int status;

	if (pid == 0) {
		act();
		_exit(0);
	}
	/* So the child need not wait to see whether its parent is leaving. */
	expect_no_wc(pair.sender->recv_cq);
	require(waitpid(pid, &status, 0) == pid);
	assert_int_equal(status, 0);
}

static void try_to_post_and_close(void)
{
	assert_int_equal(try_send(pair.sender, IBV_WR_SEND, 1, 8), EIO);
	assert_int_equal(ibv_dealloc_pd(pair.sender->pd), EBUSY);
	assert_int_equal(ibv_destroy_cq(pair.sender->send_cq), EBUSY);
	assert_int_equal(ibv_close_device(pair.sender->context), 0);
}

static void childs_close_and_exit_change_nothing(void **state)
{
	open_pair();
	in_child(try_to_post_and_close);
	expect_delivery(pair.sender, pair.receiver);
	pair_close(pair);
}

static void deregister(void)
{
	assert_int_equal(ibv_dereg_mr(pair.receiver->mr), 0);
}

static void deregister_again(void)
{
	assert_int_equal(ibv_dereg_mr(pair.receiver->mr), ENOENT);
}

static void region_that_a_child_deregisters_is_gone(void **state)
{
	open_pair();
	in_child(deregister);
	in_child(deregister_again);
	post_send(pair.sender, IBV_WR_RDMA_WRITE, 1, 8);
	expect_wc(pair.sender->send_cq, 1, IBV_WC_REM_ACCESS_ERR);
	deregister_again();
	/* Nor does it keep its domain busy. */
	pair.receiver->mr = NULL;
	pair_close(pair);
}

static void destroy_senders_qp(void)
{
	assert_int_equal(ibv_destroy_qp(pair.sender->qp), 0);
}

static pthread_barrier_t together;

static void *destroy_cq(void *cq)
{
	pthread_barrier_wait(&together);
	assert_int_equal(ibv_destroy_cq(cq), 0);
	return NULL;
}

/* Each destroy must first finish that of the QP. */
static void two_threads_destroy_the_cqs_of_a_qp_that_a_child_destroyed(void **state)
{
	require(pthread_barrier_init(&together, NULL, 2) == 0);
	for (int round = 0; round < 20; round++) {
		open_pair();
		in_child(destroy_senders_qp);

		pthread_t other = thread_start(destroy_cq, pair.sender->send_cq);

		destroy_cq(pair.sender->recv_cq);
		thread_finish(other);
		pair.sender->qp = NULL;
		pair.sender->send_cq = pair.sender->recv_cq = NULL;
		pair_close(pair);
	}
}

static void close_receiver(void)
{
	endpoint_close(pair.receiver);
}

static void all_that_a_child_destroys_is_gone(void **state)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	open_pair();

	struct endpoint *gone = pair.receiver;

	in_child(close_receiver);
	post_send(pair.sender, IBV_WR_RDMA_WRITE, 1, 8);
	expect_wc(pair.sender->send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(ibv_query_qp(gone->qp, &attr, IBV_QP_STATE, &init), ENOENT);
	assert_int_equal(ibv_destroy_qp(gone->qp), ENOENT);
	assert_int_equal(ibv_resize_cq(gone->send_cq, 1000), ENOENT);
	expect_refusal(ibv_reg_mr(gone->pd, gone->buffer, 8, 0), ENOENT);
	assert_int_equal(ibv_dealloc_pd(gone->pd), ENOENT);
	assert_int_equal(ibv_close_device(gone->context), 0);
	endpoint_close(pair.sender);
}

/* TSan lets no thread start in the child of a program that has threads. */
#ifndef __SANITIZE_THREAD__
static void use_new_objects(void)
{
	struct endpoint own = *pair.sender;

	own.mr = ibv_reg_mr(own.pd, own.buffer, own.options.size, FULL_ACCESS);
	own.send_cq = own.recv_cq = ibv_create_cq(own.context, 256, NULL, NULL, 0);
	require(own.mr && own.send_cq);
	own.qp = endpoint_create_qp(&own);
	own.local.qpn = own.qp->qp_num;
	own.local.rkey = own.mr->rkey;
	endpoint_bring_to(&own, own.local, IBV_QPS_RTS);

	struct request write;

	pattern_fill(own.buffer, KIB, 1);
	request_init(&write, &own, IBV_WR_RDMA_WRITE, 1, KIB);
	request_aim(&write, own.local.iova + KIB, own.mr->rkey);
	request_post(&own, &write);
	expect_success(own.send_cq, 1);
	expect_pattern(own.buffer + KIB, KIB, 1);

	struct ibv_qp_init_attr on_parents_cq = endpoint_qp_attributes(pair.sender);
	struct ibv_pd *pd = ibv_alloc_pd(own.context);

	require(pd && ibv_dealloc_pd(pd) == 0);
	expect_refusal(ibv_create_qp(own.pd, &on_parents_cq), EIO);
	assert_int_equal(ibv_close_device(own.context), 0);
}

static void child_creates_objects_that_work(void **state)
{
	open_pair();
	in_child(use_new_objects);
	expect_delivery(pair.sender, pair.receiver);
	pair_close(pair);
}
#endif

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(childs_close_and_exit_change_nothing),
		cmocka_unit_test(region_that_a_child_deregisters_is_gone),
		cmocka_unit_test(two_threads_destroy_the_cqs_of_a_qp_that_a_child_destroyed),
		cmocka_unit_test(all_that_a_child_destroys_is_gone),
#ifndef __SANITIZE_THREAD__
		cmocka_unit_test(child_creates_objects_that_work),
#endif
	};

	return run_tests_apart(argc, argv, tests);
}
