/* Prints the nanoseconds that ibv_poll_cq takes on an empty CQ with QPS connected QPs. */
#include <stdio.h>

#include "common.h"
#include "rig.h"

enum {
	POLLS = 1000000
};
static const double DEADLINE_NS = 5e9;

/* A QP that has carried traffic could cost a poll more than one that never has. */
static void send_one_message(struct ibv_qp *qp)
{
	struct ibv_recv_wr receive = { 0 }, *bad_receive;
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, *bad_send;
	double start_ns = now_ns();

	rig_check(ibv_post_recv(qp, &receive, &bad_receive), "ibv_post_recv");
	rig_check(ibv_post_send(qp, &send, &bad_send), "ibv_post_send");
	for (int left = 2; left;) {
		struct ibv_wc wc;
		int count = ibv_poll_cq(qp->send_cq, 1, &wc);

		if (count < 0 || (count && wc.status != IBV_WC_SUCCESS))
			errx(1, "a message failed");
		if (!count && now_ns() - start_ns > DEADLINE_NS)
			errx(1, "a message never completed");
		left -= count;
	}
}

int main(int argc, char **argv)
{
	struct rig rig;
	struct ibv_wc wc;

	if (argc != 2)
		errx(2, "usage: %s QPS", argv[0]);
	rig_open(&rig, parse_number(argv[1], 1), 1);
	for (int i = 0; i < rig.qp_count; i++)
		send_one_message(rig.qps[i]);

	double start_ns = now_ns();

	for (int i = 0; i < POLLS; i++)
		if (ibv_poll_cq(rig.cq, 1, &wc))
			errx(1, "the CQ was not empty");
	printf("%f\n", (now_ns() - start_ns) / POLLS);
	rig_close(&rig);
	return 0;
}
