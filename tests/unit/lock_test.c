/* The checks of lock order and ownership. The coverage build has no assertions, and skips them. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/test.h"
#include "util/lock.h"

static struct ranked_lock post, cq, other_cq;

/* Runs the steps in a child process, and returns whether an assertion ended it. */
static bool aborts(void (*steps)(void))
{
	int status;

#ifdef NDEBUG
	skip();
#endif
	pid_t child = fork();

	assert_true(child >= 0);
	if (child == 0) {
		prctl(PR_SET_DUMPABLE, 0);
		(void)signal(SIGABRT, SIG_DFL);
		ranked_lock_init(&post, RANK_POST);
		ranked_lock_init(&cq, RANK_CQ);
		ranked_lock_init(&other_cq, RANK_CQ);
		steps();
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT));
	return status != 0;
}

static void take_post_then_cq(void)
{
	lock_acquire(&post);
	lock_acquire(&cq);
}

static void take_cq_then_post(void)
{
	lock_acquire(&cq);
	lock_acquire(&post);
}

static void take_two_cqs(void)
{
	lock_acquire(&cq);
	lock_acquire(&other_cq);
}

static void try_out_of_order_and_release_oldest_first(void)
{
	lock_acquire(&cq);
	if (!lock_try_acquire(&post))
		_exit(1);
	lock_release(&cq);
	lock_release(&post);
	take_post_then_cq();
}

static void release_without_holding(void)
{
	lock_release(&cq);
}

TEST(a_wrong_lock_order_is_caught)
{
	assert_false(aborts(take_post_then_cq));
	assert_true(aborts(take_cq_then_post));
	assert_true(aborts(take_two_cqs));
}

TEST(a_lock_may_be_tried_and_released_in_any_order)
{
	assert_false(aborts(try_out_of_order_and_release_oldest_first));
}

TEST(releasing_a_lock_that_is_not_held_is_caught)
{
	assert_true(aborts(release_without_holding));
}
