/* A UD QP's multicast groups. The driver has its own list, so leaving needs nothing of the device.
 */
#pragma once

#include "driver/qp.h"

/* Attaching twice is attaching once. */
int drv_qp_attach(struct drv_qp *qp, const struct gid *group);
int drv_qp_detach(struct drv_qp *qp, const struct gid *group); /* EINVAL if it is not attached */
void drv_qp_detach_all(struct drv_qp *qp);
bool drv_qp_is_attached(struct drv_qp *qp);
