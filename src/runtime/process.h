/*
 * This process's functions, one for each device that it has open. The first open joins the fabric
 * and starts a progress thread, and the last close undoes that. A forked child starts with none.
 */
#pragma once

#include "driver/device.h"

/*
 * Returns 0 or an errno, which is EIO while the device is dead and ENODEV while it is removed. Once
 * that has healed, an open gets a new function, and the old one stays dead for those who have it.
 */
int process_open_device(const struct device_spec *spec, struct drv_device **device);
void process_close_device(struct drv_device *device);

/*
 * Returns the engine for the CQs that this thread creates. Threads are given engines in turn, up to
 * one for each CPU. An engine starts when it is first given out; if it cannot, the thread
 * shares one that is running.
 */
unsigned process_engine_of_thread(struct drv_device *device);

/*
 * Runs each open device until it has acted on the rules as they now stand, and its events are
 * raised. Returns how many devices are open. No lock of ours may be held.
 */
unsigned process_sync_devices(void);

/* Sets the one hook that process_sync_devices() calls last, with no lock held. */
void process_on_sync(void (*hook)(void));
