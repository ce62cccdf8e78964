/*
 * The GSI QP, its drain, and the removal of the device.
 *
 * The QP's user keeps state for each send until that completes, and removal waits for the user. A
 * device may forget the QP and never complete them. So removal first flushes them in software.
 */
#pragma once

#include "driver/qp.h"

/* What the GSI QP's user hears. No lock but the service lock is held. */
enum drv_gsi_notice {
	DRV_GSI_PEER_LEFT, /* one that it watches may have */
	DRV_GSI_GID_CHANGE,
	DRV_GSI_RELEASE,     /* the device is being removed, and waits for drv_gsi_release() */
	DRV_GSI_DEVICE_GONE, /* the reset flow is over */
};

struct drv_gsi {
	struct drv_qp qp;
	void (*on_notice)(struct drv_gsi *gsi, enum drv_gsi_notice notice); /* set by the user */
};

/* Leaves the QP in RTS. A device has one at most. */
int drv_gsi_create(struct drv_pd *pd, struct drv_gsi *gsi, struct drv_qp_init *init);
void drv_gsi_destroy(struct drv_gsi *gsi);

/* Every send, posted or yet to be, completes in error. Receives are left alone. */
void drv_gsi_drain(struct drv_device *device);

/* The user has no sends left, and removal may go on. */
void drv_gsi_release(struct drv_gsi *gsi);

/* After a send has failed, and those behind it have flushed. */
int drv_gsi_recover(struct drv_gsi *gsi);

/* The rest is the driver's own, for the holder of the service lock. */

void drv_gsi_notify(struct drv_device *device, enum drv_gsi_notice notice);

/* Takes as many of removal's steps as it can. */
void drv_removal_flow(struct drv_device *device);
