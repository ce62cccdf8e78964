/*
 * Prints the millions of SENDs a second of threads that each drive a pair of QPs. All the senders
 * are on one device and all the receivers on another, so the messages go through shared rings.
 */
#include <pthread.h>
#include <stdio.h>

#include "common.h"
#include "rig.h"

static const double SAMPLE_NS = 100e6;

static pthread_barrier_t start;
static struct rig rigs[2] = { { .device = 0 }, { .device = 1 } };
static enum ibv_qp_type type;

struct lane {
	pthread_t thread;
	int cpu;
	double rate;
};

static void *drive(void *argument)
{
	struct lane *lane = argument;
	struct rig_pair pair;

	pin_to(lane->cpu);
	rig_pair_open(&pair, &rigs[0], &rigs[1], type);
	pthread_barrier_wait(&start);

	double start_ns = now_ns(), elapsed_ns, messages = 0;

	for (; (elapsed_ns = now_ns() - start_ns) < SAMPLE_NS; messages += RIG_PAIR_DEPTH)
		rig_pair_exchange(&pair, RIG_PAIR_DEPTH);
	lane->rate = messages / elapsed_ns * 1e3;
	return NULL;
}

int main(int argc, char **argv)
{
	struct lane lanes[2];
	int count = argc == 5 ? parse_number(argv[3], 1) : 0;
	double rate = 0;

	if (count != 1 && count != 2)
		errx(2, "usage: %s CPU SECOND_CPU THREADS IS_UD", argv[0]);
	type = parse_number(argv[4], 0) ? IBV_QPT_UD : IBV_QPT_RC;
	for (int i = 0; i < 2; i++)
		rig_open(&rigs[i], 1, 1);
	pthread_barrier_init(&start, NULL, count);
	for (int i = 0; i < count; i++) {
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
