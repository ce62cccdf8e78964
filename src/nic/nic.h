/*
 * The device model's interface to runtime/, which creates it. The driver sees only hw/.
 *
 * Comments cite volume 1 of the InfiniBand Architecture Specification as "IBA", with a section
 * number or a compliance statement such as C9-88.
 */
#pragma once

#include "config/settings.h"
#include "fault/faults.h"
#include "hw/device.h"
#include "link/link.h"

/* The arguments must outlive the device. Returns NULL if memory ran out. */
struct hw_device *nic_create(const struct device_spec *spec, struct link *link,
                             struct faults *faults);

/*
 * Adds the next engine (see engine.h), on a link of its own that has the same addresses and
 * outlives the device. Returns 0, EIO if the device is dead, or ENOMEM.
 */
int nic_add_engine(struct hw_device *hw, struct link *link);

/* Frees the device and any objects that it still has. No thread may be calling the device. */
void nic_destroy(struct hw_device *hw);

/*
 * For a process that is exiting: waits briefly for the device, and sends its pending
 * acknowledgements.
 */
void nic_quiesce(struct hw_device *hw);

/* Locks the device for the duration of a fork. Returns false if it cannot get the lock in time. */
bool nic_pause(struct hw_device *hw);
/* Unlocks the device after a fork. In the child it also forgets the threads that were waiting. */
void nic_resume(struct hw_device *hw, bool is_in_child);
