/*
 * Reconnects with the GID and index that it found at start-up. After a flap the table has changed,
 * so every attempt fails and the device is written off. After NVIDIA/nccl#2157.
 */
#include "support/support.h"

enum {
	BLOCKS = 8,
	BLOCK_SIZE = 4096,
	MAX_ATTEMPTS = 3,
};

static void find_gid(void)
{
	static const uint8_t ipv4_prefix[12] = { [10] = 0xff, 0xff };

	for (host.gid_index = 0;
	     ibv_query_gid(host.context, host.port, host.gid_index, &host.gid) == 0;
	     host.gid_index++)
		if (memcmp(host.gid.raw, ipv4_prefix, sizeof(ipv4_prefix)) == 0)
			return;
	give_up("there is no IPv4 GID");
}

static bool reconnect(struct endpoint *writer, struct endpoint *target)
{
	struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };

	if (IS_FIXED)
		find_gid();
	return ibv_modify_qp(writer->qp, &reset, IBV_QP_STATE) == 0 &&
	       ibv_modify_qp(target->qp, &reset, IBV_QP_STATE) == 0 &&
	       connect_qp(writer->qp, address_of(target)) == 0 &&
	       connect_qp(target->qp, address_of(writer)) == 0;
}

static void write_block(struct endpoint *writer, struct endpoint *target)
{
	for (int attempt = 0; attempt <= MAX_ATTEMPTS; attempt++) {
		if (attempt && !reconnect(writer, target))
			continue;
		require(post_write(writer, 0, BLOCK_SIZE, address_of(target)) == 0);
		if (next_status(writer->cq) == IBV_WC_SUCCESS)
			return;
	}
	give_up("the device has failed for good");
}

int main(void)
{
	host_open();
	find_gid();

	struct endpoint writer = endpoint_open(4, NULL);
	struct endpoint target = endpoint_open(4, NULL);

	endpoints_connect(&writer, &target);
	for (int i = 0; i < BLOCKS; i++)
		write_block(&writer, &target);
	endpoint_close(&writer);
	endpoint_close(&target);
	host_close();
	return 0;
}
