/*
 * From a QP's queue to its CQ. On a kind device that is one step. A strict one lets each queue's
 * CQEs be up to a millisecond late, and a faulty one puts false CQEs before true ones.
 */
#pragma once

#include "nic/cq.h"

/* One queue of a QP that completes into a CQ. */
struct nic_cq_user {
	struct list link; /* among the CQ's users */
	struct nic_cq *cq;
	struct nic_qp *qp;
	struct list late; /* CQEs, in order */
	struct timer delay_timer;
	struct nic_completion last; /* its latest, for a fault to repeat */
};

void nic_cq_user_init(struct nic_cq_user *user, struct nic_qp *qp, struct nic_cq *cq);

bool nic_complete_with_faults(struct nic_cq_user *user, const struct nic_completion *completion);

/* Writes every CQE that is late. The driver relies on that once the queue has stopped. */
void nic_write_delayed_cqes(struct nic_cq_user *user);

/* Returns false if the CQ had no room. */
static inline bool nic_complete(struct nic_cq_user *user, const struct nic_completion *completion)
{
	if (faults_are_on(user->cq->nic->faults))
		return nic_complete_with_faults(user, completion);
	return nic_cq_write(user->cq, completion);
}
