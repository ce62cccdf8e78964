/*
 * After an error it resets the QP, and waits for the rest of the batch. RESET discards WRs with no
 * completion; ERR would have flushed them. After kvcache-ai/Mooncake#2427.
 */
#include "common.h"

static int abandon(struct pair *pair)
{
#ifdef FIXED
	enum ibv_qp_state state = IBV_QPS_ERR;
#else
	enum ibv_qp_state state = IBV_QPS_RESET;
#endif

	return move_qp(pair->sender, state) || move_qp(pair->receiver, state);
}

static int transfer(struct pair *pair, int count)
{
	struct ibv_wc wc;
	int error = 0;

	for (int i = 0; i < count; i++) {
		if (post_receive(&pair->host, pair->receiver, 0) ||
		    post_send(&pair->host, pair->sender, 0))
			return -1;
	}
	for (int outstanding = 2 * count; outstanding > 0; outstanding--) {
		if (next_completion(&pair->host, &wc))
			return -1;
		if (wc.status != IBV_WC_SUCCESS && !error) {
			error = fail("the batch");
			if (abandon(pair))
				return -1;
		}
	}
	return error;
}

int main(void)
{
	struct pair pair;

	if (pair_open(&pair))
		return 1;

	int error = transfer(&pair, 4);

	pair_close(&pair);
	return error ? 1 : 0;
}
