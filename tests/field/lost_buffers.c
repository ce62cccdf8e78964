/*
 * Destroys a failed connection with sends in flight, whose buffers never return to the shared pool.
 * Two failures empty the pool, and then all sending stops. After ceph/ceph#18053.
 */
#include "support/support.h"

enum {
	POOL_SIZE = 16,
	WINDOW = 8,
	BATCHES = 6,
	BLOCK_SIZE = 512,
	MAX_FAILURES = 4,
};

static int free_buffers = POOL_SIZE; /* of all connections; each completion returns one */

static void replace_connection(struct endpoint *writer, struct endpoint *target)
{
	require(ibv_destroy_qp(writer->qp) == 0 && ibv_destroy_qp(target->qp) == 0);
	writer->qp = create_qp(writer->cq, writer->cq, WINDOW);
	target->qp = create_qp(target->cq, target->cq, WINDOW);
	endpoints_connect(writer, target);
}

static bool send_batch(struct endpoint *writer, struct address target)
{
	bool has_failed = false;

	for (; free_buffers < WINDOW; free_buffers++)
		next_status(writer->cq);
	for (size_t i = 0; i < WINDOW; i++, free_buffers--)
		require(post_write(writer, i * BLOCK_SIZE, BLOCK_SIZE, target) == 0);
	for (int i = 0; i < WINDOW && (IS_FIXED || !has_failed); i++, free_buffers++)
		has_failed |= next_status(writer->cq) != IBV_WC_SUCCESS;
	return !has_failed;
}

int main(void)
{
	host_open();

	struct endpoint writer = endpoint_open(WINDOW, NULL);
	struct endpoint target = endpoint_open(WINDOW, NULL);
	int failures = 0;

	endpoints_connect(&writer, &target);
	for (int i = 0; i < BATCHES; i++) {
		while (!send_batch(&writer, address_of(&target))) {
			require(++failures <= MAX_FAILURES);
			replace_connection(&writer, &target);
		}
	}
	endpoint_close(&writer);
	endpoint_close(&target);
	host_close();
	return 0;
}
