/* Prints the microseconds that ibv_reg_mr takes, once there are that many regions already. */
#include <stdio.h>

#include "common.h"
#include "rig.h"

enum {
	TIMED = 10000
};

static void register_many(const struct rig *rig, int count)
{
	static char memory[64];

	for (int i = 0; i < count; i++)
		rig_created(ibv_reg_mr(rig->pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE),
		            "ibv_reg_mr");
}

int main(int argc, char **argv)
{
	struct rig rig = { 0 };

	if (argc != 4)
		errx(2, "usage: %s CPU UNUSED_CPU REGIONS", argv[0]);
	pin_to(parse_number(argv[1], 0));
	rig_open(&rig, 1, 1);
	register_many(&rig, parse_number(argv[3], 0));

	double start_ns = now_ns();

	register_many(&rig, TIMED);
	printf("%f\n", (now_ns() - start_ns) / TIMED / 1e3);
	return 0;
}
