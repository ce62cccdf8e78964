/*
 * A fault rule that counts WRs marks a WQE with a trap. The device holds that WQE until those
 * before it are done or are waiting on the peer, so that the fault strikes at the same point in
 * every run.
 */
#pragma once

#include "nic/qp.h"

/* Springs the traps that are due. Returns whether the requester may send its next packet. */
bool nic_tag_allows_next(struct nic_qp *qp);

/* Strikes with all that the trap holds but a cqe-error, which it returns; or else NULL. */
const struct fault_rule *nic_tag_trigger(struct nic_qp *qp, uint16_t tag);

void nic_tag_on_timer(struct timer *timer);
