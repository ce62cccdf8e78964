/*
 * Registers a large pool with no regard to ulimit -l. In a container, or under a launcher with a
 * small limit, start-up fails with ENOMEM. After NVIDIA/nccl-tests#206 and openucx/ucx#8229.
 */
#include <sys/resource.h>

#include "support/support.h"

int main(void)
{
	size_t size = 32 << 20;
	struct rlimit limit;

	host_open();
	if (IS_FIXED && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur / 2 < size)
		size = limit.rlim_cur / 2;

	void *pool = calloc(1, size);

	require(pool);

	struct ibv_mr *mr = ibv_reg_mr(host.pd, pool, size, FULL_ACCESS);

	require(mr && ibv_dereg_mr(mr) == 0);
	free(pool);
	host_close();
	return 0;
}
