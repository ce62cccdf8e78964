/*
 * A function, in the PCI sense: one device model and its driver, on a link. This is the only place
 * that knows both.
 */
#pragma once

#include "driver/device.h"
#include "link/link.h"

/* The arguments must outlive it. Returns 0 or an errno. */
int function_create(const struct device_spec *spec, struct link *link, struct faults *faults,
                    struct drv_device **device);

/* See nic_add_engine(). */
int function_add_engine(struct drv_device *device, struct link *link);

/* The function must have no objects left, and no thread may be running it. */
void function_destroy(struct drv_device *device);

/* For a process that exits: lets what has arrived be acknowledged. */
void function_quiesce(struct drv_device *device);

/* Across a fork; see nic_pause(). */
bool function_pause(struct drv_device *device);
void function_resume(struct drv_device *device, bool is_in_child);
