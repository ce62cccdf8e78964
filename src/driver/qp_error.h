/*
 * A QP in error. Its epoch changes whenever it recovers, which makes earlier errors stale. An error
 * CQE and an error EQE both just schedule the QP's one work item, which takes the modify lock,
 * makes sure that the device has stopped, and starts the flush.
 */
#pragma once

#include "driver/qp.h"

#define DRV_NO_EVENT (-1)

/* What the QP's user must be told once the modify lock is released. */
struct drv_notifications {
	bool sends_to_flush;
	bool receives_to_flush;
	bool last_wqe_reached;
};

/*
 * Returns a new epoch, which is never 0. Epochs are unique on the device, so an EQE for an earlier
 * QP with the same number is recognised as stale too.
 */
static inline uint32_t drv_new_epoch(struct drv_device *device)
{
	/* Epochs are odd, so the count never wraps to 0. */
	return atomic_fetch_add(&device->last_epoch, 2) + 1;
}

void drv_qp_error_init(struct drv_qp *qp);

/* Safe under any lock but the table's. `event` is an enum ibv_event_type, or DRV_NO_EVENT. */
void drv_qp_schedule_error(struct drv_qp *qp, uint32_t epoch, int event);

/*
 * Starts flushing both queues. The caller holds the modify lock, and the device has moved the QP to
 * ERR or is dead.
 */
void drv_qp_enter_error(struct drv_qp *qp, const struct hw_qp_status *status,
                        struct drv_notifications *notifications);

/* Handles an error that the device or the driver has found on the QP. Needs the modify lock. */
void drv_qp_handle_error(struct drv_qp *qp, struct drv_notifications *notifications);

void drv_qp_deliver_notifications(struct drv_qp *qp, const struct drv_notifications *notifications,
                                  int event);
