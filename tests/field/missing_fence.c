/*
 * A WRITE follows a READ of the same remote memory with no fence, so the READ may return the new
 * data. After openucx/ucx#7215.
 */
#include "support/support.h"

enum {
	BLOCK_SIZE = BUFFER_SIZE / 2,
	VERSIONS = 20,
};

/* Reads the old block into the first half of the buffer, and writes the second half over it. */
static void swap_block(struct endpoint *endpoint, struct address peer)
{
	require(post_rdma(endpoint, IBV_WR_RDMA_READ, 0, BLOCK_SIZE, peer, IBV_SEND_SIGNALED) == 0);
	peer.buffer -= BLOCK_SIZE;
	require(post_rdma(endpoint, IBV_WR_RDMA_WRITE, BLOCK_SIZE, BLOCK_SIZE, peer,
	                  IBV_SEND_SIGNALED | (IS_FIXED ? IBV_SEND_FENCE : 0)) == 0);
	await_success(endpoint->cq);
	await_success(endpoint->cq);
}

int main(void)
{
	bool is_target = fork_peer();

	host_open();

	struct endpoint endpoint = endpoint_open(4, NULL);
	struct address peer = connect_to_peer(&endpoint);

	peer_meet();
	for (int version = 1; !is_target && version <= VERSIONS; version++) {
		memset(endpoint.buffer + BLOCK_SIZE, version, BLOCK_SIZE);
		swap_block(&endpoint, peer);
		if (memchr(endpoint.buffer, version, BLOCK_SIZE))
			report_wrong_result("the READ saw the WRITE that came after it");
	}
	peer_meet();
	endpoint_close(&endpoint);
	host_close();
	return wait_for_child();
}
