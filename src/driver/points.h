/* Describes the driver's QPs and WRs to the fault rules. */
#pragma once

#include "driver/qp.h"
#include "fault/points.h"

/*
 * The context points to `peer`, which receives the peer's address. That is read without the modify
 * lock, so it may be out of date.
 */
struct fault_context drv_fault_context(struct drv_qp *qp, enum fault_point point, struct gid *peer);

/*
 * Counts a send WR that is being accepted. Returns 0, or a fault tag to store in its WQE, which
 * makes the device fire a rule there.
 */
uint16_t drv_count_wr(struct drv_qp *qp, const struct ibv_send_wr *wr);
