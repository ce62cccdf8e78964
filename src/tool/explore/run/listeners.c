/*
 * Counts the rdma_cm ids and TCP sockets on which a run's processes listen, to tell when a server
 * is ready.
 */
#include "tool/explore/run/listeners.h"

#include <stdio.h>
#include <stdlib.h>

#include "tool/common/memory.h"

#define SOCKET_PREFIX "socket:["
#define LISTEN_STATE "0A"

/* The columns of /proc/net/tcp, from 0. */
enum {
	STATE_COLUMN = 3,
	INODE_COLUMN = 9,
};

struct sockets {
	uint64_t *inodes;
	unsigned count;
};

static void note_socket(int fd, const char *target, void *context)
{
	struct sockets *sockets = context;

	if (strncmp(target, SOCKET_PREFIX, strlen(SOCKET_PREFIX)) != 0)
		return;

	uint64_t inode = strtoull(target + strlen(SOCKET_PREFIX), NULL, 10);

	APPEND(sockets->inodes, sockets->count, inode);
}

static bool has_inode(const struct sockets *sockets, const char *inode)
{
	for (unsigned i = 0; i < sockets->count; i++) {
		if (sockets->inodes[i] == strtoull(inode, NULL, 10))
			return true;
	}
	return false;
}

/* The kernel lists the listening sockets first. */
static unsigned count_in_table(const char *path, const struct sockets *sockets)
{
	FILE *in = sockets->count ? fopen(path, "re") : NULL;
	unsigned count = 0;
	char line[512];

	for (bool is_heading = true; in && fgets(line, sizeof(line), in); is_heading = false) {
		const char *columns[INODE_COLUMN + 1];
		char *rest;

		for (int i = 0; i <= INODE_COLUMN; i++)
			columns[i] = strtok_r(i ? NULL : line, " ", &rest);
		if (is_heading || !columns[INODE_COLUMN])
			continue;
		if (strcmp(columns[STATE_COLUMN], LISTEN_STATE) != 0)
			break;
		count += has_inode(sockets, columns[INODE_COLUMN]);
	}
	if (in)
		(void)fclose(in);
	return count;
}

unsigned listeners_count(struct run_state *run_state)
{
	static pid_t pids[MAX_PROCESSES];
	struct sockets sockets = { 0 };

	for (unsigned i = tracer_list_processes(&run_state->tracer, pids); i-- > 0;)
		proc_visit_descriptors(pids[i], note_socket, &sockets);

	unsigned count = count_in_table("/proc/net/tcp", &sockets) +
	                 count_in_table("/proc/net/tcp6", &sockets);

	free(sockets.inodes);
	for_each_process(process, run_state) {
		for (size_t i = 0; process->is_alive && process->stats && i < process->stats->count;
		     i++)
			count += process->stats->entries[i].use == ENTRY_LISTENER;
	}
	return count;
}
