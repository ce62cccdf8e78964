/*
 * The general services interface (GSI) QP, which is QP 1, and its part in removing the device.
 *
 * The QP's user, the connection manager, keeps state for each send until that send completes, and
 * removal waits for the user. A device that is being removed may never complete those sends, so
 * removal first flushes them in software.
 */
#pragma once

#include "driver/qp.h"

/* Notices to the GSI QP's user. They are delivered under the service lock and no other. */
enum drv_gsi_notice {
	DRV_GSI_PEER_LEFT, /* a watched peer may have exited */
	DRV_GSI_GID_CHANGE,
	DRV_GSI_NEIGHBOR_UPDATE, /* a fault has changed the neighbor table, as ARP can */
	DRV_GSI_RELEASE,         /* the device is being removed, and waits for drv_gsi_release() */
	DRV_GSI_DEVICE_GONE,     /* the device is dead, and its WRs are being flushed */
};

struct drv_gsi {
	struct drv_qp qp;
	void (*on_notice)(struct drv_gsi *gsi, enum drv_gsi_notice notice); /* set by the user */
};

/* Creates the GSI QP and moves it to RTS. A device has at most one. */
int drv_gsi_create(struct drv_pd *pd, struct drv_gsi *gsi, struct drv_qp_init *init);
void drv_gsi_destroy(struct drv_gsi *gsi);

/* Makes every send complete in error, including those posted later. Receives are not affected. */
void drv_gsi_drain(struct drv_device *device);

/* Tells the driver that the user has no sends left, so that removal can continue. */
void drv_gsi_release(struct drv_gsi *gsi);

/* Moves the QP from SQE back to RTS, after a failed send and those behind it have completed. */
int drv_gsi_recover(struct drv_gsi *gsi);

/* The rest is internal to the driver, and needs the service lock. */

void drv_gsi_notify(struct drv_device *device, enum drv_gsi_notice notice);

/* Advances the removal of the device as far as it can go without waiting. */
void drv_advance_removal(struct drv_device *device);
