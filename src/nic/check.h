/*
 * The misuses that only the device can see. It looks only where a request is already off the usual
 * path, and reports only under --check.
 */
#pragma once

#include "nic/explain.h"

/* The QP has accepted a packet from a peer with another path MTU. */
COLD void nic_check_mtu(const struct nic_qp *qp, const struct packet *packet);

/* A response says that the peer's max_dest_rd_atomic is `limit`, and so below our max_rd_atomic. */
COLD void nic_check_read_depth(struct nic_qp *qp, const struct hw_send_wqe *wqe, uint32_t limit);

/* The peer has accepted a request that had stalled. Call this before the stall is ended. */
COLD void nic_check_retried(const struct nic_qp *qp);
