/* What a function needs from whoever runs it: host.c, or a test on a simulated link. */
#pragma once

#include "fault/faults.h"
#include "hw/device.h"
#include "mana/mana.h"

struct mana_backend {
	const struct device_spec *spec; /* from mana_device_spec() */
	struct gid address;             /* which gives the MAC */
	struct faults *faults;          /* whose hooks tell the time */
	bool keeps_stats;               /* the QPs go into the process's stats file */
	/*
	 * The function opens a device when the driver sets up its channel, and closes it when
	 * either stops. Both are called under the function's lock. Returns 0 or an errno.
	 */
	int (*open_device)(struct mana_backend *backend, struct hw_device **hw);
	void (*close_device)(struct mana_backend *backend, struct hw_device *hw);
	/* Asks for a call of mana_serve() by that time. It is called under the function's lock. */
	void (*serve_by)(struct mana_backend *backend, uint64_t due_ns);
};

/* The same device, with no address until a guest gives it one. */
struct device_spec mana_device_spec(const struct device_spec *device);

/* The arguments must outlive the function. Returns 0 or an errno. */
int mana_create(struct mana_bus *bus, struct mana_backend *backend, struct mana **mana);
void mana_destroy(struct mana *mana);

/* Tells the guest what the device and the rules have done. Call it after the device has run. */
void mana_serve(struct mana *mana);
/* The same, but it runs the device first, so that a rule has taken effect when it returns. */
void mana_sync(struct mana *mana);
