/*
 * The poll loop counts completions and never reads their status. After an error, a collective
 * returns old data as its result. After ml-explore/mlx#3152.
 */
#include "support/support.h"

enum {
	ROUNDS = 4
};

/* Returns the sum of `value` over both ranks. */
static long all_reduce(struct endpoint *endpoint, long value)
{
	long *slots = (long *)endpoint->buffer;

	slots[0] = value;
	require(post_receive(endpoint, sizeof(long), sizeof(long)) == 0);
	require(post_send(endpoint, 0, sizeof(long), IBV_SEND_SIGNALED) == 0);
	for (int in_flight = 2; in_flight; in_flight--) {
		enum ibv_wc_status status = next_status(endpoint->cq);

		if (IS_FIXED)
			require(status == IBV_WC_SUCCESS);
	}
	return slots[0] + slots[1];
}

int main(void)
{
	int rank = fork_peer();

	host_open();

	struct endpoint endpoint = endpoint_open(4, NULL);

	connect_to_peer(&endpoint);
	peer_meet();
	for (long round = 1; round <= ROUNDS; round++)
		if (all_reduce(&endpoint, round * 10 + rank) != round * 20 + 1)
			report_wrong_result("the ranks do not agree on the sum");
	peer_meet();
	endpoint_close(&endpoint);
	host_close();
	return wait_for_child();
}
