/*
 * The memory-management queue: window binds and local invalidates. Each runs in its place among the
 * QP's requests, once those before it are done and before the next one starts.
 */
#pragma once

#include "nic/qp.h"

/* Runs those that are due. Returns whether the requester may send its next packet. */
bool nic_mmq_allows_next(struct nic_qp *qp);

static inline bool nic_mmq_has_work(const struct nic_qp *qp)
{
	return unlikely(qp->requester.mmq_next != qp->requester.mmq_posted);
}
