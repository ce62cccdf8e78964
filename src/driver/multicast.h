/*
 * A UD QP's multicast groups. The driver keeps its own list, so a QP can detach from a dead device.
 */
#pragma once

#include "driver/qp.h"

/* Attaching to a group a second time has no effect. */
int drv_qp_attach(struct drv_qp *qp, const struct gid *group);
int drv_qp_detach(struct drv_qp *qp, const struct gid *group); /* EINVAL if it is not attached */
void drv_qp_detach_all(struct drv_qp *qp);
bool drv_qp_is_attached(struct drv_qp *qp);
