/*
 * Sleeps on a completion channel. The error path returns before the event is acknowledged, so
 * ibv_destroy_cq waits for ever. After openucx/ucx#1039 and linux-rdma/rdma-core#657.
 */
#include "common.h"

static int handle_event(struct host *host, int *pending)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *unused;

	if (await_cq_event(host) || ibv_get_cq_event(host->channel, &cq, &unused))
		return -1;
#ifdef FIXED
	ibv_ack_cq_events(cq, 1);
#endif
	ibv_req_notify_cq(cq, 0);
	while (ibv_poll_cq(cq, 1, &wc) > 0) {
		if (wc.status != IBV_WC_SUCCESS)
			return fail("a message");
		--*pending;
	}
#ifndef FIXED
	ibv_ack_cq_events(cq, 1);
#endif
	return 0;
}

static int exchange(struct pair *pair)
{
	int pending = 2;

	if (post_receive(&pair->host, pair->receiver, 0) || post_send(&pair->host, pair->sender, 0))
		return -1;
	while (pending > 0) {
		if (handle_event(&pair->host, &pending))
			return -1;
	}
	return 0;
}

int main(int argc, char **argv)
{
	struct pair pair;

	if (pair_open(&pair))
		return 1;

	int error = ibv_req_notify_cq(pair.host.cq, 0);

	for (int left = rounds_from(argc, argv); left > 0 && !error; left--)
		error = exchange(&pair);
	pair_close(&pair);
	return error ? 1 : 0;
}
