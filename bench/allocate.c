/*
 * Prints the nanoseconds that a malloc() and free() of that size take beside a registered block.
 * With HOOKED 0 it calls libc's free() directly, past our hook.
 */
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <stdio.h>

#include "common.h"
#include "rig.h"

enum {
	PAIRS = 20 * 1000 * 1000,
	REGISTERED_BYTES = 4096,
};

int main(int argc, char **argv)
{
	struct rig rig = { 0 };

	if (argc != 5)
		errx(2, "usage: %s CPU UNUSED_CPU BYTES HOOKED", argv[0]);
	pin_to(parse_number(argv[1], 0));
	rig_open(&rig, 1, 1);

	size_t size = (size_t)parse_number(argv[3], 1);
	void *library = parse_number(argv[4], 0) ? RTLD_DEFAULT : dlopen(LIBC_SO, RTLD_LAZY);
	void (*release)(void *) = (void (*)(void *))dlsym(library, "free");
	void *registered = malloc(REGISTERED_BYTES);

	rig_created(ibv_reg_mr(rig.pd, registered, REGISTERED_BYTES, IBV_ACCESS_LOCAL_WRITE),
	            "ibv_reg_mr");

	double start_ns = now_ns();

	for (int i = 0; i < PAIRS; i++)
		release(malloc(size));
	printf("%f\n", (now_ns() - start_ns) / PAIRS);
	free(registered);
	return 0;
}
