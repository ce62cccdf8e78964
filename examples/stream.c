/*
 * Streams RDMA writes to a second process, and prints their speed. When its device dies it tears
 * everything down, waits for the device to return, and goes on where it was. It has no bug.
 * Usage: stream [MEBIBYTES]
 */
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "common.h"

enum {
	BLOCK = 1 << 20,
	WINDOW = 4,
	MAX_ATTEMPTS = 100,
	RETRY_US = 100000,
};

struct address {
	uint32_t qpn;
	uint32_t rkey;
	uint64_t memory;
	union ibv_gid gid;
};

struct link {
	struct host host;
	struct ibv_mr *mr;
	struct ibv_qp *qp;
	struct address peer;
};

static uint32_t blocks[WINDOW][BLOCK / sizeof(uint32_t)];
static int side_channel;

static bool swap(const void *ours, void *theirs, size_t size)
{
	return send(side_channel, ours, size, MSG_NOSIGNAL) == (ssize_t)size &&
	       recv(side_channel, theirs, size, MSG_WAITALL) == (ssize_t)size;
}

static int link_open(struct link *link)
{
	char ready = 0;

	*link = (struct link){ 0 };
	if (host_open(&link->host))
		return -1;
	link->mr = ibv_reg_mr(link->host.pd, blocks, sizeof(blocks),
	                      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	link->qp = create_qp(&link->host);
	if (!link->mr || !link->qp)
		return fail("creating the link");

	struct address ours = { link->qp->qp_num, link->mr->rkey, (uintptr_t)blocks,
		                link->host.gid };

	return !swap(&ours, &link->peer, sizeof(ours)) ||
	       connect_qp(link->qp, link->peer.qpn, link->peer.gid) || !swap(&ready, &ready, 1);
}

static void link_close(struct link *link)
{
	if (link->qp)
		ibv_destroy_qp(link->qp);
	if (link->mr)
		ibv_dereg_mr(link->mr);
	host_close(&link->host);
}

static int post_block(struct link *link, int number)
{
	uint32_t *block = blocks[number % WINDOW];
	struct ibv_sge sge = { (uintptr_t)block, BLOCK, link->mr->lkey };
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = { link->peer.memory + (uint64_t)(number % WINDOW) * BLOCK,
		             link->peer.rkey },
	};
	struct ibv_send_wr *bad;

	block[BLOCK / sizeof(uint32_t) - 1] = (uint32_t)number;
	return ibv_post_send(link->qp, &wr, &bad);
}

/* Returns how many blocks have arrived by the end, or by the first failure. */
static int write_blocks(struct link *link, int done, int total)
{
	struct ibv_wc wc;

	for (int next = done; done < total; done++) {
		while (next < total && next - done < WINDOW && post_block(link, next) == 0)
			next++;
		if (next == done || next_completion(&link->host, &wc))
			break;
		if (wc.status != IBV_WC_SUCCESS) {
			printf("Write %d failed: %s. Reconnecting.\n", done + 1,
			       ibv_wc_status_str(wc.status));
			break;
		}
	}
	return done;
}

static double seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int write_all(int total)
{
	double start = seconds_now();
	struct link link;
	int done = 0;

	for (int attempt = 0; attempt < MAX_ATTEMPTS && done < total; attempt++) {
		if (attempt)
			usleep(RETRY_US);
		if (link_open(&link) == 0)
			done = write_blocks(&link, done, total);
		link_close(&link);
	}

	double seconds = seconds_now() - start;

	printf("Wrote %d MiB in %.2f s: %.1f Gb/s.\n", done, seconds,
	       8e-9 * BLOCK * done / seconds);
	return done < total;
}

/* The target makes no verbs call while the data arrives. It makes a new link for each request. */
static int be_target(int total)
{
	struct link link = { 0 };

	while (recv(side_channel, &(char){ 0 }, 1, MSG_PEEK) > 0) {
		link_close(&link);
		if (link_open(&link))
			break;
	}
	link_close(&link);
	return blocks[(total - 1) % WINDOW][BLOCK / sizeof(uint32_t) - 1] != (uint32_t)total - 1;
}

int main(int argc, char **argv)
{
	int total = rounds_from(argc, argv);
	int ends[2];
	int status = 0;
	pid_t target = total < 1 || socketpair(AF_UNIX, SOCK_STREAM, 0, ends) ? -1 : fork();

	if (target < 0)
		return 1;
	side_channel = ends[target != 0];
	close(ends[target == 0]);
	if (target == 0)
		return be_target(total);
	(void)setvbuf(stdout, NULL, _IOLBF, 0);

	int error = write_all(total);

	close(side_channel);
	return waitpid(target, &status, 0) < 0 || status || error;
}
