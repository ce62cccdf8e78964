/*
 * This process's functions, one for each device that it has open. The first open joins the fabric
 * and starts a progress thread, and the last close undoes that. A forked child starts with none.
 */
#pragma once

#include "driver/device.h"

/* `index` is into the settings' devices. Returns 0 or an errno; EIO once that device has failed. */
int process_open_device(unsigned index, struct drv_device **device);
void process_close_device(unsigned index);

/*
 * Runs each open device until it has acted on the rules as they now stand, and its events are
 * raised. Returns how many devices are open. No lock of ours may be held.
 */
unsigned process_sync_devices(void);
