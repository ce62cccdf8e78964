/*
 * A registration cache is keyed by address, and is not told of munmap. New memory at the same
 * address gets the old region, so the peer reads the old pages. After ofi-cray/libfabric-cray#1350.
 */
#include <sys/mman.h>

#include "support/support.h"

static struct ibv_mr *cached;

static void forget_region(void)
{
	require(!cached || ibv_dereg_mr(cached) == 0);
	cached = NULL;
}

static struct ibv_mr *region_for(void *memory)
{
	if (cached && cached->addr == memory)
		return cached;
	forget_region();
	cached = ibv_reg_mr(host.pd, memory, BUFFER_SIZE, FULL_ACCESS);
	require(cached);
	return cached;
}

static void release(void *memory)
{
	if (IS_FIXED)
		forget_region();
	munmap(memory, BUFFER_SIZE);
}

int main(void)
{
	host_open();

	struct endpoint reader = endpoint_open(4, NULL);
	struct endpoint owner = endpoint_open(4, NULL);
	void *memory = NULL;

	endpoints_connect(&reader, &owner);
	for (int round = 1; round <= 3; round++) {
		memory = mmap(memory, BUFFER_SIZE, PROT_READ | PROT_WRITE,
		              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		require(memory != MAP_FAILED);
		memset(memory, round, BUFFER_SIZE);

		struct address source = { .buffer = (uintptr_t)memory,
			                  .rkey = region_for(memory)->rkey };

		require(post_rdma(&reader, IBV_WR_RDMA_READ, 0, 4096, source, IBV_SEND_SIGNALED) ==
		        0);
		await_success(reader.cq);
		if (reader.buffer[0] != round)
			report_wrong_result("the READ returned an earlier round's data");
		release(memory);
	}
	forget_region();
	endpoint_close(&reader);
	endpoint_close(&owner);
	host_close();
	return 0;
}
