/*
 * Tries a worker's set-up again when it fails, and forgets the half that had succeeded.
 * After kvcache-ai/Mooncake#3778.
 */
#include "common.h"

struct worker {
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	char memory[4096];
};

static int worker_start(struct worker *worker, struct host *host)
{
	worker->mr = ibv_reg_mr(host->pd, worker->memory, sizeof(worker->memory), 0);
	if (!worker->mr)
		return fail("registering");
	worker->cq = ibv_create_cq(host->context, QUEUE_DEPTH, NULL, NULL, 0);
	if (!worker->cq) {
#ifdef FIXED
		ibv_dereg_mr(worker->mr);
#endif
		return fail("creating the CQ");
	}
	return 0;
}

int main(void)
{
	struct worker worker = { 0 };
	struct host host;
	int error = -1;

	if (host_open(&host))
		return 1;
	for (int attempt = 0; attempt < 3 && error; attempt++)
		error = worker_start(&worker, &host);
	if (!error) {
		ibv_destroy_cq(worker.cq);
		ibv_dereg_mr(worker.mr);
	}
	host_close(&host);
	return error ? 1 : 0;
}
