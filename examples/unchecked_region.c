/*
 * Registers each request's buffer as it comes, and never thought that this could fail. Nobody could
 * make it fail in a test, as in kvcache-ai/Mooncake#3778.
 */
#include "common.h"

static int offer(struct host *host, char *buffer, size_t size)
{
	struct ibv_mr *mr = ibv_reg_mr(host->pd, buffer, size, IBV_ACCESS_REMOTE_READ);

#ifdef FIXED
	if (!mr)
		return fail("registering");
#endif
	printf("%zu bytes under key %#x\n", size, mr->rkey);
	return ibv_dereg_mr(mr);
}

int main(int argc, char **argv)
{
	static char buffer[4096];
	struct host host;
	int error = 0;

	if (host_open(&host))
		return 1;
	for (int left = rounds_from(argc, argv); left > 0 && !error; left--)
		error = offer(&host, buffer, sizeof(buffer));
	host_close(&host);
	return error ? 1 : 0;
}
