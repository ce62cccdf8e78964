/* Where the driver's objects stand, for the fault rules. */
#pragma once

#include "driver/qp.h"
#include "fault/points.h"

/* `peer` is room for the address. It is read without the modify lock, as a hint. */
struct fault_context drv_fault_context(struct drv_qp *qp, enum fault_point point, struct gid *peer);

/* Counts a send WR that is being accepted. Returns the trap for its WQE, or 0. */
uint16_t drv_set_tag(struct drv_qp *qp, const struct ibv_send_wr *wr);
