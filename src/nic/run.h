/*
 * Takes the engines' locks and runs them, for the entry points in hw/device.h.
 *
 * A post or poll runs one engine, and never waits for its lock. If the lock is taken, the thread
 * sets `run_again`, and the holder runs the engine once more.
 *
 * Some work needs all the engines: a command, a change of the fault rules, and a fault that hits
 * the device, an SRQ or a CQ. The thread then takes every lock, in the order of their indices. It
 * does so for every run once the engines share what a WR can change: a CQ, or a memory window.
 */
#pragma once

#include "nic/engine.h"

/* The `ring_send`, `poll` and `progress` of struct hw_device. */
bool nic_ring_send(struct hw_device *hw, struct hw_send_doorbell *doorbell);
void nic_poll(struct hw_device *hw, unsigned engine);
bool nic_progress(struct hw_device *hw, uint32_t engines, enum hw_progress_reason reason);

void nic_lock_all(struct nic *nic);

/* Takes every lock but those in `already_held`. After a timeout, returns false and keeps none. */
bool nic_try_lock_all(struct nic *nic, unsigned timeout_ms, uint32_t already_held);

/* The engines, a bit for each, that this thread was running when a signal interrupted it. */
uint32_t nic_interrupted_engines(const struct nic *nic);

/* Releases every lock. It makes no run, even if `run_again` is set. */
void nic_unlock_all(struct nic *nic);

/*
 * Releases every lock but those in `already_held`. A run that another thread asked for meanwhile is
 * deferred to the progress thread.
 */
void nic_unlock_all_and_defer_runs(struct nic *nic, uint32_t already_held);

/* Runs the engines if a thread found a lock taken and asked for that. The caller holds every lock.
 */
void nic_make_requested_runs(struct nic *nic);

/* The caller holds every lock. Returns whether there was work. */
bool nic_run_all_and_unlock(struct nic *nic, enum nic_run_scope scope);
