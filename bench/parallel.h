/* Measures the message rate of one or two threads that run at the same time. */
#pragma once

/* `open` makes what the thread of that index needs. `send` completes a batch of messages on it. */
struct workload {
	void *(*open)(int index);
	void (*send)(void *opened);
	int batch;
};

/* Each thread is pinned to a CPU of `cpus`. Returns their total, in millions of messages a second.
 */
double parallel_rate(const struct workload *workload, char *const cpus[], int count);
