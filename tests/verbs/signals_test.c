/* Teardown from a signal handler, whose thread was inside a post or a poll. */
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/harness.h"

enum {
	ROUNDS = 12,
	HANG_S = 20
};

static struct pair pair;
static struct ibv_mr *spare;
static volatile sig_atomic_t has_run;

static void interrupt_soon(void (*handler)(int))
{
	struct sigaction action = { .sa_handler = handler };
	struct itimerval soon = { .it_value.tv_usec = 1000 };

	has_run = false;
	require(sigaction(SIGVTALRM, &action, NULL) == 0 &&
	        setitimer(ITIMER_VIRTUAL, &soon, NULL) == 0);
}

static void write_once(void)
{
	struct ibv_wc wc;

	post_send(pair.sender, IBV_WR_RDMA_WRITE, 1, 4 * KIB);
	while (ibv_poll_cq(pair.sender->send_cq, 1, &wc) == 0)
		continue;
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
}

static void close_and_exit(int number)
{
	move_qp(pair.sender->qp, IBV_QPS_ERR);
	assert_int_equal(ibv_dealloc_pd(pair.sender->pd), EBUSY);
	pair_close(pair);
	exit(0);
}

static void handler_tears_everything_down_and_exits(void **state)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.with_channel = true;
	for (int round = 0; round < ROUNDS; round++) {
		pid_t pid = fork();
		struct ibv_wc wc;
		int status;

		if (pid == 0) {
			alarm(HANG_S);
			pair = pair_open(options);
			interrupt_soon(close_and_exit);
			while (ibv_poll_cq(pair.receiver->recv_cq, 1, &wc) == 0)
				if (round % 2)
					write_once();
			fail_now("an empty CQ had a completion");
		}
		require(waitpid(pid, &status, 0) == pid);
		assert_int_equal(status, 0);
	}
}

static void deregister_and_return(int number)
{
	assert_int_equal(ibv_dereg_mr(spare), 0);
	has_run = true;
}

static void handler_that_returns_has_destroyed_its_object(void **state)
{
	static char memory[64];

	pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	for (int round = 0; round < ROUNDS; round++) {
		struct ibv_pd *pd = ibv_alloc_pd(pair.sender->context);

		require(pd && (spare = ibv_reg_mr(pd, memory, sizeof(memory), FULL_ACCESS)));
		interrupt_soon(deregister_and_return);
		while (!has_run)
			write_once();
		assert_int_equal(ibv_dealloc_pd(pd), 0);
	}
	pair_close(pair);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(handler_tears_everything_down_and_exits),
		cmocka_unit_test(handler_that_returns_has_destroyed_its_object),
	};

	return run_tests_apart(argc, argv, tests);
}
