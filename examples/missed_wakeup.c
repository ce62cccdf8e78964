/*
 * A client and a server take turns. Each finds its CQ empty, arms it and sleeps. A message that
 * lands between the poll and the arming raises no event, so both sleep for ever. After
 * apache/brpc#3415.
 */
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

static struct host host;
static struct ibv_qp *qp;

static int await_completion(struct ibv_wc *wc)
{
	struct ibv_cq *cq;
	void *unused;

	while (ibv_poll_cq(host.cq, 1, wc) < 1) {
		if (ibv_req_notify_cq(host.cq, 0))
			return fail("arming");
#ifdef FIXED
		if (ibv_poll_cq(host.cq, 1, wc) > 0)
			break;
#endif
		if (await_cq_event(&host) || ibv_get_cq_event(host.channel, &cq, &unused))
			return -1;
		ibv_ack_cq_events(cq, 1);
	}
	return wc->status == IBV_WC_SUCCESS ? 0 : fail("a message");
}

/* Gives the peer a number over the socket, and takes its. */
static int swap(int socket, uint32_t *number)
{
	return send(socket, number, sizeof(*number), MSG_NOSIGNAL) == sizeof(*number) &&
	                       read(socket, number, sizeof(*number)) == sizeof(*number)
	               ? 0
	               : fail("the peer");
}

static int take_turns(int socket, bool is_client, int rounds)
{
	uint32_t qpn = qp->qp_num;
	int sent = 0, received = 0, acknowledged = 0;
	struct ibv_wc wc;

	if (swap(socket, &qpn) || connect_qp(qp, qpn, host.gid) || post_receive(&host, qp, 1) ||
	    swap(socket, &qpn))
		return -1;
	while (received < rounds || acknowledged < rounds) {
		if (sent < rounds && sent < received + is_client && post_send(&host, qp, ++sent))
			return -1;
		if (await_completion(&wc))
			return -1;
		if (wc.opcode == IBV_WC_SEND)
			acknowledged++;
		else if (++received < rounds && post_receive(&host, qp, received + 1))
			return -1;
	}
	return swap(socket, &qpn);
}

int main(int argc, char **argv)
{
	int sockets[2];
	int status = 0;
	pid_t server = socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) ? -1 : fork();
	bool is_client = server > 0;

	if (server < 0)
		return 1;
	close(sockets[!is_client]);

	bool has_failed = host_open(&host) || !(qp = create_qp(&host)) ||
	                  take_turns(sockets[is_client], is_client, rounds_from(argc, argv));

	if (qp)
		ibv_destroy_qp(qp);
	host_close(&host);
	if (is_client && has_failed)
		kill(server, SIGTERM);
	if (is_client)
		waitpid(server, &status, 0);
	return has_failed || status;
}
