/*
 * XRC. A send QP is an RC QP with no receive queue. A receive QP has no queues: it takes receives
 * from the SRQs of its domain, and each completes on its SRQ's CQ. Such a completion belongs to the
 * SRQ, so it survives the QP's RESET or destroy, and goes when the SRQ is destroyed.
 */
#pragma once

#include "driver/retire.h"
#include "driver/srq.h"

/* The domain's receive QPs are created in this PD and on this CQ. No WR ever uses either. */
struct drv_xrcd {
	struct drv_pd pd;
	struct drv_cq cq;
};

/* `xrcd` is zeroed. Its receive QPs will run on that engine. */
int drv_xrcd_create(struct drv_device *device, struct drv_xrcd *xrcd, unsigned engine);
/* The domain must have no QP or SRQ left. */
void drv_xrcd_destroy(struct drv_xrcd *xrcd);

/* Creates a receive QP, which drv_qp_destroy() destroys. */
int drv_xrc_qp_create(struct drv_xrcd *xrcd, struct drv_qp *qp);

/*
 * Makes a zeroed `handle` refuse every post, as the receive QP `qp` does. The handle may be passed
 * only to the post functions, and needs no destroy.
 */
void drv_xrc_init_handle(struct drv_qp *handle, const struct drv_qp *qp);

/* The rest is internal to the driver. */

/* Flushes the receive that a QP was filling when it stopped. */
void drv_xrc_flush_receive(struct drv_qp *qp, const struct hw_qp_status *status);

/*
 * These need the CQ's lock. The first appends a WC, or returns NULL if the CQE names no posted
 * receive of an SRQ on this CQ.
 */
struct ibv_wc *drv_xrc_retire(struct drv_cq *cq, uint32_t qpn, const struct hw_cqe_body *cqe,
                              uint16_t vendor_error, struct wc_array *wcs);
void drv_xrc_flush_into(struct drv_cq *cq, struct wc_array *wcs);

/* For an SRQ that has left the table: stops its completions, and drops those not yet polled. */
void drv_xrc_detach_srq(struct drv_srq *srq);
