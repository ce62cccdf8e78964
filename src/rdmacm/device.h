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
	struct cm *cm; /* from the first id until the last channel or the device is gone */
	bool is_gone;
	unsigned neighbor_updates; /* that its ids have been told of */
	bool is_removed;           /* its ids have had RDMA_CM_EVENT_DEVICE_REMOVAL */
};

/*
 * All three need rcm.lock. This one finds or opens the working device for `spec`, and its
 * connection manager. Returns 0 or an errno.
 */
int rcm_device_open(const struct device_spec *spec, struct rcm_device **device);

/* Applies the fault rules to the devices, and closes what is no longer needed. It may block. */
void rcm_devices_update(void);
/* Runs the connection managers, without blocking. Returns when it must run again. */
uint64_t rcm_devices_run(uint64_t now_ns);
