/* The event queues. drv_service(), in device.h, is what drains them. */
#pragma once

#include "driver/device.h"

int drv_events_start(struct drv_device *device);

/* Once the device has failed, they hear of that and nothing else. */
void drv_notify_clients(struct drv_device *device, enum ibv_event_type event);
