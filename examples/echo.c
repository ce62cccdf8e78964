/*
 * A server that echoes one message for each client, and that client. They meet over TCP. The server
 * takes one client at a time, and an error path forgets to say that it is free again, so from then
 * on it turns every client away.
 * Usage: echo serve|call
 */
#include <arpa/inet.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common.h"

enum {
	PORT = 18520
};

struct address {
	uint32_t qpn;
	union ibv_gid gid;
};

static struct host host;
static bool is_busy;

static bool swap(int peer, const void *ours, void *theirs, size_t size)
{
	return send(peer, ours, size, MSG_NOSIGNAL) == (ssize_t)size &&
	       recv(peer, theirs, size, MSG_WAITALL) == (ssize_t)size;
}

static int meet(int peer, struct ibv_qp *qp)
{
	struct address theirs;
	char ready = 0;

	if (!swap(peer, &(struct address){ qp->qp_num, host.gid }, &theirs, sizeof(theirs)))
		return fail("meeting the peer");
	return connect_qp(qp, theirs.qpn, theirs.gid) || post_receive(&host, qp, 0) ||
	       !swap(peer, &ready, &ready, 1);
}

/* The peer closes its socket when it has finished or given up. */
static int complete_one(int peer)
{
	struct ibv_wc wc;

	for (bool is_alone = false;; usleep(100)) {
		int count = ibv_poll_cq(host.cq, 1, &wc);

		if (count)
			return count < 0 || wc.status != IBV_WC_SUCCESS ? fail("a message") : 0;
		if (is_alone || host_is_dead(&host))
			return fail("the connection");
		is_alone = recv(peer, &(char){ 0 }, 1, MSG_DONTWAIT) == 0;
	}
}

static void serve_client(int client)
{
	struct ibv_qp *qp = is_busy ? NULL : create_qp(&host);

	if (!qp)
		return;
	is_busy = true;
	if (meet(client, qp) || complete_one(client) || post_send(&host, qp, 0) ||
	    complete_one(client)) {
		ibv_destroy_qp(qp);
#ifdef FIXED
		is_busy = false;
#endif
		return;
	}
	/* The client hangs up once it has the reply. */
	recv(client, &(char){ 0 }, 1, 0);
	ibv_destroy_qp(qp);
	is_busy = false;
}

static int serve(int listener, const struct sockaddr_in *address)
{
	if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) ||
	    bind(listener, (const struct sockaddr *)address, sizeof(*address)) ||
	    listen(listener, 1))
		return fail("listening");
	for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client)) {
		/* It leaves a dead device to whoever restarts it. */
		if (host_is_dead(&host))
			break;
		serve_client(client);
	}
	return fail("the device");
}

static int call(int server, const struct sockaddr_in *address)
{
	struct ibv_qp *qp = create_qp(&host);

	if (!qp)
		return fail("creating the QP");

	int error = connect(server, (const struct sockaddr *)address, sizeof(*address)) ||
	            meet(server, qp) || post_send(&host, qp, 0) || complete_one(server) ||
	            complete_one(server);

	ibv_destroy_qp(qp);
	return error;
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { AF_INET, htons(PORT), { htonl(INADDR_LOOPBACK) } };
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	if (argc != 2 || fd < 0 || host_open(&host))
		return 1;

	int error = strcmp(argv[1], "serve") == 0 ? serve(fd, &address) : call(fd, &address);

	host_close(&host);
	return error ? 1 : 0;
}
