/*
 * When a chain of mostly unsignaled WRITEs meets a full send queue, it is posted again from its
 * head, with no poll in between. All seven tries fail. After PaddlePaddle/FastDeploy#8091.
 */
#include "support/support.h"

enum {
	CHAIN_LENGTH = 12,
	LAYERS = 12,
	DEPTH = 64,
	BLOCK_SIZE = 512,
	MAX_TRIES = 7,
};

static int chains_in_flight; /* only the last WR of each is signaled */

static void post_chain(struct endpoint *writer, struct ibv_send_wr *first)
{
	struct ibv_send_wr *bad;
	int error;

	for (int tries = 1; (error = ibv_post_send(writer->qp, first, &bad)); tries++) {
		require(error == ENOMEM && tries < MAX_TRIES);
		if (!IS_FIXED) {
			usleep(1000);
			continue;
		}
		first = bad;
		if (chains_in_flight) {
			await_success(writer->cq);
			chains_in_flight--;
		}
	}
	chains_in_flight++;
}

static void write_layer(struct endpoint *writer, struct address target)
{
	struct ibv_send_wr wrs[CHAIN_LENGTH];
	struct ibv_sge sges[CHAIN_LENGTH];

	for (size_t i = 0; i < CHAIN_LENGTH; i++) {
		bool is_last = i == CHAIN_LENGTH - 1;

		sges[i] = (struct ibv_sge){ (uintptr_t)writer->buffer + i * BLOCK_SIZE, BLOCK_SIZE,
			                    writer->mr->lkey };
		wrs[i] = (struct ibv_send_wr){
			.next = is_last ? NULL : &wrs[i + 1],
			.sg_list = &sges[i],
			.num_sge = 1,
			.opcode = IBV_WR_RDMA_WRITE,
			.send_flags = is_last ? IBV_SEND_SIGNALED : 0,
			.wr.rdma = { target.buffer + i * BLOCK_SIZE, target.rkey },
		};
	}
	post_chain(writer, wrs);
}

int main(void)
{
	host_open();

	struct endpoint writer = endpoint_open(DEPTH, NULL);
	struct endpoint target = endpoint_open(1, NULL);

	endpoints_connect(&writer, &target);
	for (int layer = 0; layer < LAYERS; layer++) {
		write_layer(&writer, address_of(&target));
		usleep(1000); /* the next layer is computed */
		while (poll_success(writer.cq))
			chains_in_flight--;
	}
	for (; chains_in_flight; chains_in_flight--)
		await_success(writer.cq);
	endpoint_close(&writer);
	endpoint_close(&target);
	host_close();
	return 0;
}
