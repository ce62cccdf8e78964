/*
 * The memory-management queue (MMQ), which holds window binds and local invalidates. Each runs in
 * posting order among the QP's requests: after the earlier requests finish, and before the next
 * starts.
 */
#pragma once

#include "nic/qp.h"

/*
 * Runs the memory operations that are due. Returns whether the requester may send its next packet.
 */
bool nic_mmq_allows_next(struct nic_qp *qp);

static inline bool nic_mmq_has_work(const struct nic_qp *qp)
{
	return unlikely(qp->requester.mmq_next != qp->requester.mmq_posted);
}
