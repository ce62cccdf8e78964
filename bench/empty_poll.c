/* Prints the nanoseconds that ibv_poll_cq takes on an empty CQ with QPS connected QPs. */
#include <stdio.h>

#include "common.h"
#include "rig.h"

enum {
	POLLS = 1000000
};

int main(int argc, char **argv)
{
	struct rig rig = { 0 };
	struct ibv_wc wc;

	if (argc != 2)
		errx(2, "usage: %s QPS", argv[0]);
	rig_open(&rig, parse_number(argv[1], 1), 1);
	rig_use_each_qp(&rig);

	double start_ns = now_ns();

	for (int i = 0; i < POLLS; i++)
		if (ibv_poll_cq(rig.cq, 1, &wc))
			errx(1, "the CQ was not empty");
	printf("%f\n", (now_ns() - start_ns) / POLLS);
	rig_close(&rig);
	return 0;
}
