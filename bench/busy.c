/* Prints the microseconds of a SEND between two processes, while one has idle QPs or peers too. */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common.h"
#include "rig.h"

enum {
	WARM_UP_ROUNDS = 10000,
	ROUNDS = 50000,
	SETTLE_US = 200000, /* for the retry timers of their last messages to lapse */
};

static struct ibv_qp *connect_over(const struct rig *rig, int fd)
{
	struct ibv_qp *qp = rig_create_qp(rig, rig->cq, 1, 1);
	uint32_t peer_qpn;

	if (write(fd, &qp->qp_num, sizeof(peer_qpn)) < 0 ||
	    read(fd, &peer_qpn, sizeof(peer_qpn)) <= 0)
		errx(1, "a peer has gone");
	rig_connect(rig, qp, peer_qpn);
	rig_post_receive(qp);
	if (write(fd, "", 1) < 0 || read(fd, &peer_qpn, 1) <= 0)
		errx(1, "a peer has gone");
	return qp;
}

static void ping(struct ibv_qp *qp, int rounds)
{
	for (int i = 0; i < rounds; i++) {
		rig_post_send(qp);
		rig_await(qp->send_cq, 2);
		rig_post_receive(qp);
	}
}

/* Each round's last completion is the next one's receive. Then it idles until it is killed. */
static _Noreturn void answer(int fd, int rounds)
{
	struct rig rig = { 0 };

	rig_open(&rig, 1, 1);

	struct ibv_qp *qp = connect_over(&rig, fd);

	for (int i = 0; i < rounds; i++) {
		rig_await(rig.cq, i ? 2 : 1);
		rig_post_receive(qp);
		rig_post_send(qp);
	}
	for (;;)
		pause();
}

static struct ibv_qp *start_peer(const struct rig *rig, int cpu, int rounds)
{
	int fds[2];
	pid_t pid = socketpair(AF_UNIX, SOCK_STREAM, 0, fds) ? -1 : fork();

	if (pid < 0)
		err(1, "fork");
	close(fds[pid != 0]);
	if (pid)
		return connect_over(rig, fds[0]);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	pin_to(cpu);
	answer(fds[1], rounds);
}

int main(int argc, char **argv)
{
	/* So that the rows differ in nothing but what is idle. */
	struct rig rig = { .least_cq_entries = 1 << 15 };

	if (argc != 5)
		errx(2, "usage: %s CPU PEER_CPU IDLE_QPS IDLE_PEERS", argv[0]);

	int peer_cpu = parse_number(argv[2], 0);

	pin_to(parse_number(argv[1], 0));
	rig_open(&rig, parse_number(argv[3], 0) + 1, 1);
	rig_use_each_qp(&rig);
	for (int peers = parse_number(argv[4], 0); peers; peers--)
		ping(start_peer(&rig, peer_cpu, 1), 1);

	usleep(SETTLE_US);

	struct ibv_qp *qp = start_peer(&rig, peer_cpu, WARM_UP_ROUNDS + ROUNDS);

	ping(qp, WARM_UP_ROUNDS);

	double start_ns = now_ns();

	ping(qp, ROUNDS);
	printf("%f\n", (now_ns() - start_ns) / ROUNDS / 2 / 1e3);
	return 0;
}
