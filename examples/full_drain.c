/*
 * At shutdown it waits for a whole ring of receives to be flushed, although after an error some
 * were never posted again. After spdk/spdk#1578.
 */
#include "common.h"

enum {
	RING = 2
};

static int posted;

static int refill(struct pair *pair)
{
	for (; posted < RING; posted++) {
		if (post_receive(&pair->host, pair->receiver, 0))
			return -1;
	}
	return 0;
}

static int take_completion(struct pair *pair, struct ibv_wc *wc)
{
	if (next_completion(&pair->host, wc))
		return -1;
	posted -= wc->qp_num == pair->receiver->qp_num;
	return 0;
}

static int serve_one(struct pair *pair)
{
	struct ibv_wc wc;

	if (post_send(&pair->host, pair->sender, 0))
		return -1;
	for (int i = 0; i < 2; i++) {
		if (take_completion(pair, &wc) || wc.status != IBV_WC_SUCCESS)
			return fail("a message");
	}
	return refill(pair);
}

static void drain(struct pair *pair)
{
	struct ibv_wc wc;

#ifndef FIXED
	posted = RING;
#endif
	if (move_qp(pair->receiver, IBV_QPS_ERR))
		return;
	while (posted > 0) {
		if (take_completion(pair, &wc))
			return;
	}
}

int main(int argc, char **argv)
{
	struct pair pair;

	if (pair_open(&pair))
		return 1;

	int error = refill(&pair);

	for (int left = rounds_from(argc, argv); left > 0 && !error; left--)
		error = serve_one(&pair);
	drain(&pair);
	pair_close(&pair);
	return error ? 1 : 0;
}
