/*
 * The reset flow. A dead device completes nothing more, so the driver completes every outstanding
 * WR from its shadow queues.
 */
#pragma once

#include "driver/device.h"

/* Runs once, under the service lock. The device has stopped touching memory. */
void drv_handle_device_death(struct drv_device *device);
