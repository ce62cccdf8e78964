/*
 * Handles the death of the device, which Linux drivers call the reset flow. It has nothing to do
 * with a QP's RESET state. A dead device completes nothing more, so the driver completes every
 * outstanding WR from its own records (see flush.h).
 */
#pragma once

#include "driver/device.h"

/* Runs once, under the service lock. The device has stopped touching memory. */
void drv_handle_device_death(struct drv_device *device);
