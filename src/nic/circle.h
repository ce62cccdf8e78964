/*
 * A circle is a set of QPs of one device that are connected only to each other, and that share
 * their CQs with no other QP.
 *
 * Nothing else depends on such a set, so it can run apart from the device (see annex.h).
 */
#pragma once

#include "nic/mmq.h"

enum {
	CIRCLE_MAX_QPS = 64
};

/* The circle's CQs are those of its QPs. */
struct nic_circle {
	unsigned count;
	struct nic_qp *qps[CIRCLE_MAX_QPS];
};

/*
 * Finds the circle around a QP of `nic`: its peer, the other users of its CQs, theirs, and so on.
 * Returns false unless all are connected RC QPs with receive queues of their own, all are at rest,
 * and no CQ is armed.
 */
bool nic_circle_find(struct nic *nic, struct nic_qp *qp, struct nic_circle *circle);

/* Whether all that the device has fetched from its send queue is done. */
static inline bool nic_qp_has_sent_all(const struct nic_qp *qp)
{
	return qp->requester.oldest == qp->requester.posted && !nic_has_memory_ops(qp);
}
