/*
 * When a WRITE fails, the producer logs it and waits for the next request. The consumer is never
 * told, and waits for ever. After ROCm/mori#655.
 */
#include "support/support.h"

enum {
	REQUESTS = 3,
	BLOCK_SIZE = 4096,
	NOTICE_SIZE = 8,
};

/* Writes the block, and then sends a notice. */
static enum ibv_wc_status transfer(struct endpoint *endpoint, struct address consumer)
{
	require(post_write(endpoint, 0, BLOCK_SIZE, consumer) == 0);

	enum ibv_wc_status status = next_status(endpoint->cq);

	if (status != IBV_WC_SUCCESS)
		return status;
	require(post_send(endpoint, BLOCK_SIZE, NOTICE_SIZE, IBV_SEND_SIGNALED) == 0);
	return next_status(endpoint->cq);
}

static void produce(struct endpoint *endpoint, struct address consumer)
{
	bool wants_more;

	for (peer_read(&wants_more, 1); wants_more; peer_read(&wants_more, 1)) {
		if (transfer(endpoint, consumer) == IBV_WC_SUCCESS)
			continue;
		if (IS_FIXED)
			give_up("a transfer failed; closing tells the consumer");
		(void)fputs("a transfer failed\n", stderr);
	}
}

static void consume(struct endpoint *endpoint)
{
	for (int i = 0; i < REQUESTS; i++) {
		require(post_receive(endpoint, BLOCK_SIZE, NOTICE_SIZE) == 0);
		peer_write(&(bool){ true }, 1);
		await_success(endpoint->cq);
	}
	peer_write(&(bool){ false }, 1);
}

int main(void)
{
	bool is_producer = fork_peer();

	host_open();

	struct endpoint endpoint = endpoint_open(4, NULL);
	struct address peer = connect_to_peer(&endpoint);

	peer_meet();
	if (is_producer)
		produce(&endpoint, peer);
	else
		consume(&endpoint);
	peer_meet();
	endpoint_close(&endpoint);
	host_close();
	return wait_for_child();
}
