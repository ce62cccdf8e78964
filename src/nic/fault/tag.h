/*
 * A fault rule that counts WRs marks a WQE with a fault tag. The device holds that WQE until those
 * before it are done or are waiting on the peer, so that the rule fires at the same point in every
 * run.
 */
#pragma once

#include "nic/qp.h"

/* Triggers the fault tags that are due. Returns whether the requester may send its next packet. */
bool nic_tag_allows_next(struct nic_qp *qp);

/* Applies the tag's rules. Returns its cqe-error rule, for the caller to apply, or NULL. */
const struct fault_rule *nic_tag_trigger(struct nic_qp *qp, uint16_t tag);

void nic_tag_on_timer(struct timer *timer);
