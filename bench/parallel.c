/* Starts the threads of a workload together, and adds up their rates. */
#include "parallel.h"

#include <pthread.h>

#include "common.h"
#include "rig.h"

static const double SAMPLE_NS = 100e6;

static pthread_barrier_t start;

struct worker {
	pthread_t thread;
	const struct workload *workload;
	int index;
	int cpu;
	double rate;
};

static void *work(void *argument)
{
	struct worker *worker = argument;
	const struct workload *workload = worker->workload;

	pin_to(worker->cpu);

	void *opened = workload->open(worker->index);

	pthread_barrier_wait(&start);

	double start_ns = now_ns(), elapsed_ns, messages = 0;

	for (; (elapsed_ns = now_ns() - start_ns) < SAMPLE_NS; messages += workload->batch)
		workload->send(opened);
	worker->rate = messages / elapsed_ns * 1e3;
	return NULL;
}

double parallel_rate(const struct workload *workload, char *const cpus[], int count)
{
	struct worker workers[2];
	double rate = 0;

	pthread_barrier_init(&start, NULL, count);
	for (int i = 0; i < count; i++) {
		workers[i] = (struct worker){ .workload = workload,
			                      .index = i,
			                      .cpu = parse_number(cpus[i], 0) };
		rig_check(pthread_create(&workers[i].thread, NULL, work, &workers[i]),
		          "pthread_create");
	}
	for (int i = 0; i < count; i++) {
		pthread_join(workers[i].thread, NULL);
		rate += workers[i].rate;
	}
	return rate;
}
