/*
 * One thread posts a WR, for which a `site=` rule runs `shadownic locate`. The test has put a
 * script in its place, which writes to the pipe `asked` and then reads the pipe `answer`.
 */
#include <fcntl.h>
#include <unistd.h>

#include "support/support.h"

static void *post_one(void *sender)
{
	post_send(sender, IBV_WR_RDMA_WRITE, 1, MESSAGE);
	return NULL;
}

int main(int argc, char **argv)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	pthread_t poster = thread_start(post_one, pair.sender);
	bool answers = argc > 1;

	alarm(60);
	require(read(open("asked", O_RDONLY), &(char){ 0 }, 1) == 1);
	/* This takes the rules' lock, and flushing takes the post lock. */
	require(!has_fired(NULL));
	move_qp(pair.sender->qp, IBV_QPS_ERR);
	if (answers)
		require(write(open("answer", O_WRONLY), "\n", 1) == 1);
	thread_finish(poster);
	expect_flush(pair.sender->send_cq, 1);
	pair_close(pair);
	return 0;
}
