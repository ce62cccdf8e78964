/* A correct program that makes 1,120 WRITEs, and fails at the first error. */
#include "../../examples/common.h"

static int write_batch(struct pair *pair, const struct ibv_mr *target)
{
	struct ibv_sge source = { (uintptr_t)pair->host.messages[0], MESSAGE_SIZE,
		                  pair->host.mr->lkey };
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE,
		                  .send_flags = IBV_SEND_SIGNALED,
		                  .sg_list = &source,
		                  .num_sge = 1,
		                  .wr.rdma = { (uintptr_t)target->addr, target->rkey } };
	struct ibv_send_wr *bad;
	struct ibv_wc wc;

	for (int i = 0; i < QUEUE_DEPTH; i++) {
		if (ibv_post_send(pair->sender, &wr, &bad))
			return fail("posting");
	}
	for (int i = 0; i < QUEUE_DEPTH; i++) {
		if (next_completion(&pair->host, &wc) || wc.status != IBV_WC_SUCCESS)
			return fail("a WRITE");
	}
	return 0;
}

int main(void)
{
	static struct pair pair;
	static char buffer[MESSAGE_SIZE];

	if (pair_open(&pair))
		return 1;

	struct ibv_mr *target = ibv_reg_mr(pair.host.pd, buffer, sizeof(buffer),
	                                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	bool has_failed = !target;

	for (int i = 0; !has_failed && i < 70; i++)
		has_failed = write_batch(&pair, target);
	ibv_destroy_qp(pair.sender);
	ibv_destroy_qp(pair.receiver);
	if (target)
		ibv_dereg_mr(target);
	host_close(&pair.host);
	return has_failed;
}
