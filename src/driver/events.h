/* The event queues (EQs). drv_service(), declared in device.h, drains them. */
#pragma once

#include "driver/device.h"

int drv_events_start(struct drv_device *device);

/* Once the device has failed, clients get IBV_EVENT_DEVICE_FATAL and no other event. */
void drv_notify_clients(struct drv_device *device, enum ibv_event_type event, unsigned port);
