/*
 * All QPs share one CQ of a fixed size. It works with a few QPs, and overruns with many. After
 * ROCm/TransferBench#239.
 */
#include "support/support.h"

enum {
	QPS = 8,
	DEPTH = 16,
	WORD_SIZE = 8,
};

int main(void)
{
	struct endpoint writers[QPS];
	struct endpoint targets[QPS];

	host_open();

	struct endpoint memory = endpoint_open(1, NULL);
	struct ibv_cq *cq =
		ibv_create_cq(host.context, IS_FIXED ? QPS * DEPTH : 100, NULL, NULL, 0);
	struct ibv_cq *idle_cq = ibv_create_cq(host.context, 3 * QPS * DEPTH, NULL, NULL, 0);

	require(cq && idle_cq);
	for (int i = 0; i < QPS; i++) {
		writers[i] = targets[i] = memory;
		writers[i].qp = create_qp(cq, idle_cq, DEPTH);
		targets[i].qp = create_qp(idle_cq, idle_cq, DEPTH);
		targets[i].buffer += BUFFER_SIZE / 2;
		endpoints_connect(&writers[i], &targets[i]);
	}
	for (size_t i = 0; i < QPS; i++)
		require(post_write(&writers[i], i * WORD_SIZE, WORD_SIZE,
		                   address_of(&targets[i])) == 0);
	for (int i = 0; i < QPS; i++)
		await_success(cq);
	for (int i = 0; i < QPS; i++)
		require(ibv_destroy_qp(writers[i].qp) == 0 && ibv_destroy_qp(targets[i].qp) == 0);
	require(ibv_destroy_cq(cq) == 0 && ibv_destroy_cq(idle_cq) == 0);
	endpoint_close(&memory);
	host_close();
	return 0;
}
