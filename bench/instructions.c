/*
 * For callgrind: measured() sends ROUNDS signaled 8-byte RC SENDs between two devices, one at a
 * time, or polls an empty CQ that often. bench/count-instructions runs it.
 */
#include <string.h>

#include "common.h"
#include "rig.h"

enum {
	WARM_UP_ROUNDS = 2000,
	ROUNDS = 20000,
};

__attribute__((noinline)) void measured(struct rig_pair *pair, int is_empty)
{
	struct ibv_wc wc;

	for (int i = 0; i < ROUNDS; i++) {
		if (!is_empty)
			rig_pair_exchange(pair, 1);
		else if (ibv_poll_cq(pair->ends[0].cq, 1, &wc))
			errx(1, "the CQ is not empty");
	}
}

int main(int argc, char **argv)
{
	static struct rig rigs[2] = { { .device = 0 }, { .device = 1 } };
	static struct rig_pair pair;

	if (argc != 2 || (strcmp(argv[1], "message") != 0 && strcmp(argv[1], "empty") != 0))
		errx(2, "usage: %s message|empty", argv[0]);
	for (int i = 0; i < 2; i++)
		rig_open(&rigs[i], 1, 1);
	rig_pair_open(&pair, &rigs[0], &rigs[1], IBV_QPT_RC);
	for (int i = 0; i < WARM_UP_ROUNDS; i++)
		rig_pair_exchange(&pair, 1);
	measured(&pair, strcmp(argv[1], "empty") == 0);
	return 0;
}
