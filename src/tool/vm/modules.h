/* Puts modules into the initramfs, each after those that it depends on. */
#pragma once

#include "tool/vm/cpio.h"
#include "tool/vm/kernel.h"

enum {
	MAX_MODULES = 64
};

struct module {
	char name[64];
	uint64_t needs; /* a bit for each module that must be loaded first */
};

struct modules {
	struct module in_order[MAX_MODULES];
	unsigned count;
};

/* Does nothing for one that is built in. Returns 0, or logs the error and returns an errno. */
int modules_add(struct modules *modules, const struct kernel *kernel, const char *name,
                struct cpio *cpio);

/* Writes modules.dep, so that the guest's modprobe can load them again. */
void modules_finish(const struct modules *modules, struct cpio *cpio);
