/*
 * Takes the first entry of the GID table. On a real port that is link-local or RoCE v1, and does
 * not cross a router. After kvcache-ai/Mooncake#2747 and NVIDIA/nccl#769.
 */
#include "support/support.h"

static void choose_gid(void)
{
	struct ibv_gid_entry table[32];
	ssize_t count = ibv_query_gid_table(host.context, table, 32, 0);
	ssize_t best = 0;

	require(count > 0);
	for (ssize_t i = count - 1; IS_FIXED && i >= 0; i--) {
		bool is_link_local = table[i].gid.raw[0] == 0xfe && table[i].gid.raw[1] == 0x80;

		if (table[i].gid_type == IBV_GID_TYPE_ROCE_V2 && !is_link_local)
			best = i;
	}
	host.gid = table[best].gid;
	host.gid_index = (int)table[best].gid_index;
}

int main(void)
{
	host_open();
	choose_gid();

	struct endpoint writer = endpoint_open(4, NULL);
	struct endpoint target = endpoint_open(4, NULL);

	endpoints_connect(&writer, &target);
	require(post_write(&writer, 0, MESSAGE_SIZE, address_of(&target)) == 0);
	await_success(writer.cq);
	endpoint_close(&writer);
	endpoint_close(&target);
	host_close();
	return 0;
}
