/*
 * Prints the millions of SENDs a second of threads that each drive a pair of QPs. All the senders
 * are on one device and all the receivers on another, so the messages go through shared rings.
 */
#include <stdio.h>

#include "common.h"
#include "parallel.h"
#include "rig.h"

static struct rig rigs[2] = { { .device = 0 }, { .device = 1 } };
static enum ibv_qp_type type;

static void *open_pair(int index)
{
	static _Thread_local struct rig_pair pair;

	rig_pair_open(&pair, &rigs[0], &rigs[1], type);
	return &pair;
}

static void send_batch(void *pair)
{
	rig_pair_exchange(pair, RIG_PAIR_DEPTH);
}

int main(int argc, char **argv)
{
	int count = argc == 5 ? parse_number(argv[3], 1) : 0;

	if (count != 1 && count != 2)
		errx(2, "usage: %s CPU SECOND_CPU THREADS IS_UD", argv[0]);
	type = parse_number(argv[4], 0) ? IBV_QPT_UD : IBV_QPT_RC;
	for (int i = 0; i < 2; i++)
		rig_open(&rigs[i], 1, 1);
	printf("%f\n", parallel_rate(&(struct workload){ open_pair, send_batch, RIG_PAIR_DEPTH },
	                             argv + 1, count));
	return 0;
}
