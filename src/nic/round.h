/*
 * A round is one pass over the device's work, in this order: doorbells, incoming packets, timers,
 * outgoing packets, completions and events.
 */
#pragma once

#include "nic/device.h"

/* Initialises the lock and the lists that a round uses. `nic` is zeroed. */
void nic_rounds_init(struct nic *nic, const struct device_spec *spec, struct link *link,
                     struct faults *faults);

/* Returns whether there was work. */
bool nic_run_round(struct nic *nic, enum hw_progress_reason reason);

static inline bool nic_has_work(const struct nic *nic)
{
	return !list_is_empty(&nic->ready) || nic->link->loopback_pending;
}
