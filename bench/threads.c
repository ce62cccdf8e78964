/* Prints the millions of WRITEs a second of threads that each drive a loopback QP pair of their
 * own. */
#include <pthread.h>
#include <stdio.h>

#include "common.h"
#include "rig.h"

enum {
	BATCH = 16
};
static const double SAMPLE_NS = 100e6;

static pthread_barrier_t start;
static int size;

struct lane {
	pthread_t thread;
	const struct rig *rig;
	int cpu;
	double rate;
};

static void *drive(void *argument)
{
	struct lane *lane = argument;
	const struct rig *rig = lane->rig;
	char *memory = rig_created(calloc(2, size), "calloc");
	struct ibv_mr *mr =
		rig_created(ibv_reg_mr(rig->pd, memory, 2UL * size,
	                               IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
	                    "ibv_reg_mr");
	struct ibv_cq *cq =
		rig_created(ibv_create_cq(rig->context, BATCH, NULL, NULL, 0), "ibv_create_cq");
	struct ibv_qp *sender = rig_create_qp(rig, cq, BATCH, 1);
	struct ibv_qp *receiver = rig_create_qp(rig, cq, 1, 1);
	struct ibv_sge sge = { .addr = (uintptr_t)memory, .length = size, .lkey = mr->lkey };
	struct ibv_send_wr *bad_wr;
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = { .remote_addr = sge.addr + size, .rkey = mr->rkey },
	};

	pin_to(lane->cpu);
	rig_connect(rig, sender, receiver->qp_num);
	rig_connect(rig, receiver, sender->qp_num);
	pthread_barrier_wait(&start);

	double start_ns = now_ns(), elapsed_ns, messages = 0;

	for (; (elapsed_ns = now_ns() - start_ns) < SAMPLE_NS; messages += BATCH) {
		for (int i = 0; i < BATCH; i++)
			rig_check(ibv_post_send(sender, &wr, &bad_wr), "ibv_post_send");
		rig_await(cq, BATCH);
	}
	lane->rate = messages / elapsed_ns * 1e3;
	return NULL;
}

int main(int argc, char **argv)
{
	struct rig rigs[2] = { { .device = 0 }, { .device = 1 } };
	struct lane lanes[2];
	int count = argc == 6 ? parse_number(argv[3], 1) : 0;
	double rate = 0;

	if (count != 1 && count != 2)
		errx(2, "usage: %s CPU SECOND_CPU THREADS BYTES DEVICES", argv[0]);
	size = parse_number(argv[4], 1);

	int devices = parse_number(argv[5], 1) > 1 ? 2 : 1;

	for (int i = 0; i < devices; i++)
		rig_open(&rigs[i], 1, 1);
	pthread_barrier_init(&start, NULL, count);
	for (int i = 0; i < count; i++) {
		lanes[i].rig = &rigs[i % devices];
		lanes[i].cpu = parse_number(argv[1 + i], 0);
		rig_check(pthread_create(&lanes[i].thread, NULL, drive, &lanes[i]),
		          "pthread_create");
	}
	for (int i = 0; i < count; i++) {
		pthread_join(lanes[i].thread, NULL);
		rate += lanes[i].rate;
	}
	printf("%f\n", rate);
	return 0;
}
