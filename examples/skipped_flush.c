/*
 * Takes flush errors for noise and skips them, so the requests that they stand for never finish.
 * After ofiwg/libfabric#4672.
 */
#include "common.h"

static int finish_sends(struct host *host, uint32_t qpn, int outstanding)
{
	struct ibv_wc wc;
	int error = 0;

	while (outstanding > 0) {
		if (next_completion(host, &wc))
			return -1;
#ifndef FIXED
		if (wc.status == IBV_WC_WR_FLUSH_ERR)
			continue;
#endif
		if (wc.status != IBV_WC_SUCCESS)
			error = fail("a message");
		outstanding -= wc.qp_num == qpn;
	}
	return error;
}

static int send_batch(struct pair *pair, int count)
{
	for (int i = 0; i < count; i++) {
		if (post_receive(&pair->host, pair->receiver, 0) ||
		    post_send(&pair->host, pair->sender, 0))
			return -1;
	}
	return finish_sends(&pair->host, pair->sender->qp_num, count);
}

int main(void)
{
	struct pair pair;

	if (pair_open(&pair))
		return 1;

	int error = send_batch(&pair, 4);

	pair_close(&pair);
	return error ? 1 : 0;
}
