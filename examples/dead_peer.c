/*
 * A client and a server in two processes. When a request fails, the client still waits for its
 * reply. After ai-dynamo/modelexpress#575.
 */
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

enum {
	REQUEST,
	REPLY,
};

enum {
	POLLS_AFTER_HANG_UP = 300
};

struct address {
	uint32_t qpn;
	union ibv_gid gid;
};

static struct host host;
static struct ibv_qp *qp;
static int side_channel;

static bool swap(const void *ours, void *theirs, size_t size)
{
	return send(side_channel, ours, size, MSG_NOSIGNAL) == (ssize_t)size &&
	       recv(side_channel, theirs, size, MSG_WAITALL) == (ssize_t)size;
}

static int meet(void)
{
	struct address theirs;
	char ready = 0;

	if (host_open(&host))
		return -1;
	qp = create_qp(&host);
	if (!qp || !swap(&(struct address){ qp->qp_num, host.gid }, &theirs, sizeof(theirs)))
		return fail("meeting the peer");
	return connect_qp(qp, theirs.qpn, theirs.gid) || post_receive(&host, qp, REPLY) ||
	       !swap(&ready, &ready, 1);
}

/* The peer closes the side channel when it ends. That may overtake our last completion. */
static int next_or_hang_up(struct ibv_wc *wc)
{
	for (int polls_alone = 0;; usleep(100)) {
		int count = ibv_poll_cq(host.cq, 1, wc);

		if (count)
			return count < 0 ? -1 : 0;
		if (polls_alone == POLLS_AFTER_HANG_UP || host_is_dead(&host))
			return -1;
		polls_alone += recv(side_channel, &(char){ 0 }, 1, MSG_DONTWAIT) == 0;
	}
}

static int serve(void)
{
	struct ibv_wc wc;

	if (next_or_hang_up(&wc) || wc.status != IBV_WC_SUCCESS || post_send(&host, qp, REQUEST))
		return fail("the request");
	return next_or_hang_up(&wc) || wc.status != IBV_WC_SUCCESS ? fail("the reply") : 0;
}

static int call(void)
{
	struct ibv_wc wc;

	if (post_send(&host, qp, REQUEST))
		return -1;
	do {
#ifdef FIXED
		if (next_or_hang_up(&wc) || wc.status != IBV_WC_SUCCESS)
			return fail("the call");
#else
		if (next_completion(&host, &wc))
			return fail("the call");
#endif
	} while (wc.wr_id != REPLY || wc.status != IBV_WC_SUCCESS);
	return 0;
}

int main(void)
{
	int ends[2];
	pid_t server = socketpair(AF_UNIX, SOCK_STREAM, 0, ends) ? -1 : fork();

	if (server < 0)
		return 1;
	side_channel = ends[server != 0];
	close(ends[server == 0]);

	bool has_failed = meet() || (server ? call() : serve());

	if (qp)
		ibv_destroy_qp(qp);
	host_close(&host);
	close(side_channel);
	if (server)
		waitpid(server, NULL, 0);
	return has_failed;
}
