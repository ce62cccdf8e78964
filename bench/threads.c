/* Prints the millions of WRITEs a second of threads that each drive a loopback QP pair of their
 * own. */
#include <stdio.h>

#include "common.h"
#include "parallel.h"
#include "rig.h"

enum {
	BATCH = 16
};

static struct rig rigs[2] = { { .device = 0 }, { .device = 1 } };
static int devices;
static int size;

struct writer {
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_sge sge;
	struct ibv_send_wr wr;
};

static void *open_writer(int index)
{
	static _Thread_local struct writer writer;
	const struct rig *rig = &rigs[index % devices];
	char *memory = rig_created(calloc(2, size), "calloc");
	struct ibv_mr *mr =
		rig_created(ibv_reg_mr(rig->pd, memory, 2UL * size,
	                               IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
	                    "ibv_reg_mr");
	struct ibv_cq *cq =
		rig_created(ibv_create_cq(rig->context, BATCH, NULL, NULL, 0), "ibv_create_cq");
	struct ibv_qp *sender = rig_create_qp(rig, cq, BATCH, 1);
	struct ibv_qp *receiver = rig_create_qp(rig, cq, 1, 1);

	rig_connect(rig, sender, receiver->qp_num);
	rig_connect(rig, receiver, sender->qp_num);
	writer = (struct writer){
		.cq = cq,
		.qp = sender,
		.sge = { .addr = (uintptr_t)memory, .length = size, .lkey = mr->lkey },
		.wr = { .sg_list = &writer.sge,
		        .num_sge = 1,
		        .opcode = IBV_WR_RDMA_WRITE,
		        .wr.rdma = { .remote_addr = (uintptr_t)memory + size, .rkey = mr->rkey } },
	};
	return &writer;
}

static void send_batch(void *opened)
{
	struct writer *writer = opened;
	struct ibv_send_wr *bad_wr;

	for (int i = 0; i < BATCH; i++)
		rig_check(ibv_post_send(writer->qp, &writer->wr, &bad_wr), "ibv_post_send");
	rig_await(writer->cq, BATCH);
}

int main(int argc, char **argv)
{
	int count = argc == 6 ? parse_number(argv[3], 1) : 0;

	if (count != 1 && count != 2)
		errx(2, "usage: %s CPU SECOND_CPU THREADS BYTES DEVICES", argv[0]);
	size = parse_number(argv[4], 1);
	devices = parse_number(argv[5], 1) > 1 ? 2 : 1;
	for (int i = 0; i < devices; i++)
		rig_open(&rigs[i], 1, 1);
	printf("%f\n", parallel_rate(&(struct workload){ open_writer, send_batch, BATCH }, argv + 1,
	                             count));
	return 0;
}
