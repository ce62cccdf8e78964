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
bool nic_memory_ops_allow_next(struct nic_qp *qp);

static inline bool nic_has_memory_ops(const struct nic_qp *qp)
{
	return unlikely(qp->requester.memory_op_next != qp->requester.memory_op_posted);
}
