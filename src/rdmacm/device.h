/* The devices as librdmacm shows them: each is opened once, and all ids share its context. */
#pragma once

#include "rdmacm/core.h"

struct rcm_device {
	struct list link;
	const struct device_spec *spec;
	struct ibv_context *verbs;
	struct ibv_pd *pd;   /* for a program that gives none */
	unsigned references; /* from ids and from lists of devices */
	struct list ids;
	struct cm *cm; /* from its first id until the last channel goes, or the device does */
	bool is_gone;
	bool is_removed; /* its ids have been told */
};

/* All need the lock. This gives the one that works now, with its manager. Returns 0 or an errno. */
int rcm_device_open(const struct device_spec *spec, struct rcm_device **device);

/* These two follow the fault rules, and close what is no longer needed. Only the first may block.
 */
void rcm_devices_keep_up(void);
uint64_t rcm_devices_run(uint64_t now_ns);
