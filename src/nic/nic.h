/* The device model, as the code that wires it up sees it. Its driver sees only hw/. */
#pragma once

#include "config/settings.h"
#include "fault/faults.h"
#include "hw/device.h"
#include "link/link.h"

/* The arguments must outlive the device. Returns NULL if memory ran out. */
struct hw_device *nic_create(const struct device_spec *spec, struct link *link,
                             struct faults *faults);

/* Nothing may be calling the device. Frees whatever objects it still has. */
void nic_destroy(struct hw_device *hw);

/* Gives a run on another thread a moment to send its acknowledgements. For a process that exits. */
void nic_quiesce(struct hw_device *hw);

/* Keeps the device between two runs, across a fork. Returns false if it cannot soon do so. */
bool nic_pause(struct hw_device *hw);
/* In a child, the threads that were waiting for it are gone. */
void nic_resume(struct hw_device *hw, bool is_in_child);
