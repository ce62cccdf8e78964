/*
 * Passes a QP's completions to its CQ. Normally the CQE is written at once. A strict device delays
 * each queue's CQEs by up to a millisecond, and a fault rule can delay a CQE for longer, or put
 * spurious CQEs before real ones.
 */
#pragma once

#include "nic/cq.h"

/* One queue of a QP that completes into a CQ. */
struct nic_cq_user {
	struct list link; /* among the CQ's users */
	struct nic_cq *cq;
	struct nic_qp *qp;
	struct list delayed; /* CQEs, oldest first */
	struct timer delay_timer;
	uint64_t next_delay_ns;     /* what a cqe-delay rule asks for the queue's next CQE, or 0 */
	uint64_t delayed_at_ns;     /* when such a rule last delayed one, or 0 */
	struct nic_completion last; /* the latest CQE, which a fault may duplicate */
};

void nic_cq_user_init(struct nic_cq_user *user, struct nic_qp *qp, struct nic_cq *cq);

bool nic_complete_with_faults(struct nic_cq_user *user, const struct nic_completion *completion);

/* Writes every delayed CQE now. The driver expects all of them once the queue has stopped. */
void nic_write_delayed_cqes(struct nic_cq_user *user);

/* Frees the delayed CQEs unwritten, for a device that is destroyed with its QPs. */
void nic_drop_delayed_cqes(struct nic_cq_user *user);

/* Writes the CQEs that a cqe-delay rule has delayed, if a `pause` rule has fired since. */
void nic_end_delay_at_pause(struct nic_cq_user *user);

/* Returns false if the CQ had no room. */
static inline bool nic_complete(struct nic_cq_user *user, const struct nic_completion *completion)
{
	if (faults_are_on(user->cq->engine->faults))
		return nic_complete_with_faults(user, completion);
	return nic_cq_write(user->cq, completion);
}
