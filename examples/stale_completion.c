/*
 * Drops a connection at its first error, while more of its completions are due. The next one names
 * a connection that is gone. After spdk/spdk#903 and ceph/ceph#25447.
 */
#include "common.h"

struct connection {
	int completed;
};

static struct connection *connections[2]; /* by wr_id */

static bool dispatch(const struct ibv_wc *wc)
{
	struct connection *connection = connections[wc->wr_id];

#ifdef FIXED
	if (!connection)
		return false;
#endif
	connection->completed++;
	if (wc->status == IBV_WC_SUCCESS)
		return true;
	connections[wc->wr_id] = NULL;
	return false;
}

static int run_batch(struct pair *pair, int count)
{
	struct ibv_wc wc;
	int error = 0;

	for (int i = 0; i < count; i++) {
		if (post_receive(&pair->host, pair->receiver, 0) ||
		    post_send(&pair->host, pair->sender, 1))
			return -1;
	}
	for (int sends = count; sends > 0; sends -= wc.wr_id == 1) {
		if (next_completion(&pair->host, &wc))
			return -1;
		if (!dispatch(&wc))
			error = fail("a message");
	}
	return error;
}

int main(void)
{
	static struct connection server, client;
	struct pair pair;

	if (pair_open(&pair))
		return 1;
	connections[0] = &server;
	connections[1] = &client;

	int error = run_batch(&pair, 4);

	pair_close(&pair);
	printf("%d sent, %d received\n", client.completed, server.completed);
	return error ? 1 : 0;
}
