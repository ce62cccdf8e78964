/*
 * When registration fails, the pool waits for a buffer to be given back. None ever is. After
 * open-mpi/ompi#101.
 */
#include <semaphore.h>

#include "support/support.h"

enum {
	CONNECTIONS = 3
};

static sem_t returned_count; /* of buffers that closed connections have given back */
static struct ibv_mr *returned;

static struct ibv_mr *get_buffer(void)
{
	void *memory = calloc(1, BUFFER_SIZE);
	struct ibv_mr *mr = memory ? ibv_reg_mr(host.pd, memory, BUFFER_SIZE, FULL_ACCESS) : NULL;

	if (mr)
		return mr;
	free(memory);
	if (IS_FIXED)
		give_up("out of registered memory");
	sem_wait(&returned_count);
	return returned;
}

int main(void)
{
	struct ibv_mr *buffers[CONNECTIONS];

	sem_init(&returned_count, 0, 0);
	host_open();
	for (int i = 0; i < CONNECTIONS; i++)
		buffers[i] = get_buffer();
	for (int i = 0; i < CONNECTIONS; i++) {
		void *memory = buffers[i]->addr;

		require(ibv_dereg_mr(buffers[i]) == 0);
		free(memory);
	}
	host_close();
	return 0;
}
