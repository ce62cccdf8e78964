/*
 * Prints the nanoseconds per WR from the death of the device to the last flush polled, for QPS QPs
 * with DEPTH receives each. Run it with `--fault device-fatal`, which fires at its only send.
 */
#include <stdio.h>

#include "common.h"
#include "rig.h"

enum {
	BATCH = 64
};
static const double DEADLINE_NS = 10e9;

/* The receives have the ids from 0 up. Returns how many there are. */
static size_t post_receives(const struct rig *rig, int depth)
{
	struct ibv_recv_wr receive = { 0 }, *bad;

	for (int i = 0; i < rig->qp_count; i++)
		for (int j = 0; j < depth; j++, receive.wr_id++)
			rig_check(ibv_post_recv(rig->qps[i], &receive, &bad), "ibv_post_recv");
	return receive.wr_id;
}

/* Returns the time taken, once each id below `total` has been flushed exactly once. */
static double kill_and_drain(const struct rig *rig, size_t total)
{
	struct ibv_send_wr send = { .wr_id = total - 1, .opcode = IBV_WR_SEND }, *bad;
	struct ibv_wc wcs[BATCH];
	volatile char *pending = malloc(total);

	if (!pending)
		err(1, "malloc");
	for (size_t id = 0; id < total; id++)
		pending[id] = 1;

	double start_ns = now_ns();

	rig_check(ibv_post_send(rig->qps[0], &send, &bad), "ibv_post_send");
	for (size_t left = total; left;) {
		int count = ibv_poll_cq(rig->cq, BATCH, wcs);

		if (count < 0 || (!count && now_ns() - start_ns > DEADLINE_NS))
			errx(1, "%zu of %zu WRs were never flushed", left, total);
		for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++, left--) {
			if (wc->status != IBV_WC_WR_FLUSH_ERR)
				errx(1, "not a flush: %s", ibv_wc_status_str(wc->status));
			if (wc->wr_id >= total || !pending[wc->wr_id])
				errx(1, "a flush for a WR that was not outstanding");
			pending[wc->wr_id] = 0;
		}
	}
	double elapsed_ns = now_ns() - start_ns;

	if (ibv_poll_cq(rig->cq, BATCH, wcs))
		errx(1, "more completions than WRs");
	free((char *)pending);
	return elapsed_ns;
}

int main(int argc, char **argv)
{
	struct rig rig = { 0 };

	if (argc != 3)
		errx(2, "usage: %s QPS DEPTH", argv[0]);
	int depth = parse_number(argv[2], 1);

	rig_open(&rig, parse_number(argv[1], 1), depth);
	size_t total = post_receives(&rig, depth) + 1;

	printf("%f\n", kill_and_drain(&rig, total) / (double)total);
	rig_close(&rig);
	return 0;
}
