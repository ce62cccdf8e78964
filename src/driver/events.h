/* The event queues. drv_service(), in device.h, is what drains them. */
#pragma once

#include "driver/device.h"

int drv_events_start(struct drv_device *device);
