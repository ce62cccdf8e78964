/*
 * The consumer polls a flag that is written after the data, in a region with relaxed ordering. The
 * flag may land first. After deepseek-ai/DeepEP#40.
 */
#include "support/support.h"

enum {
	DATA_SIZE = 16 << 10,
	FLAG_OFFSET = BUFFER_SIZE - 64,
	ROUNDS = 20,
};

static void produce(struct endpoint *endpoint, struct address consumer, int round)
{
	memset(endpoint->buffer, round, BUFFER_SIZE);
	require(post_rdma(endpoint, IBV_WR_RDMA_WRITE, 0, DATA_SIZE, consumer, 0) == 0);
	require(post_write(endpoint, FLAG_OFFSET, 1, consumer) == 0);
	await_success(endpoint->cq);
}

static void consume(const char *buffer, int round)
{
	while (__atomic_load_n(&buffer[FLAG_OFFSET], __ATOMIC_ACQUIRE) != round) {
		check_health();
		usleep(20);
	}
	if (memchr(buffer, round - 1, DATA_SIZE))
		report_wrong_result("the flag came before its data");
}

int main(void)
{
	bool is_consumer = fork_peer();
	unsigned access = FULL_ACCESS | (IS_FIXED ? 0 : IBV_ACCESS_RELAXED_ORDERING);

	host_open();

	struct endpoint endpoint = endpoint_open(4, NULL);

	require(ibv_dereg_mr(endpoint.mr) == 0);
	endpoint.mr = ibv_reg_mr(host.pd, endpoint.buffer, BUFFER_SIZE, access);
	require(endpoint.mr);

	struct address peer = connect_to_peer(&endpoint);

	for (int round = 1; round <= ROUNDS; round++) {
		peer_meet();
		if (is_consumer)
			consume(endpoint.buffer, round);
		else
			produce(&endpoint, peer, round);
	}
	peer_meet();
	endpoint_close(&endpoint);
	host_close();
	return wait_for_child();
}
