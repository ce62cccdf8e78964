/*
 * Annexes let threads run the device side by side. An annex is a small device with a lock and a
 * link of its own, to which a circle of QPs (see circle.h) is lent while threads contend for the
 * device's lock. It runs the same rounds, on the thread that posts, until that post is done.
 *
 * An annex waits for no timer, raises no event and applies no fault. For those, for a command, and
 * for a packet from outside the circle, the device recalls what it has lent. The annex's copy of
 * the key table therefore stays valid.
 *
 * The device's lock is taken before an annex's.
 */
#pragma once

#include "nic/qp.h"

/*
 * Call these without the device's lock. nic_annex_serve() returns whether the annex finished the
 * post.
 */
bool nic_annex_will_fetch(struct nic *nic, uint32_t qpn);
bool nic_annex_serve(struct nic *nic, uint32_t qpn);

/*
 * The remaining functions need the device's lock. nic_annex_lend() returns whether it could lend
 * the QP's circle.
 */
bool nic_annex_lend(struct nic *nic, uint32_t qpn);

void nic_annex_recall(struct nic_annex *annex);
void nic_annex_recall_all(struct nic *nic);

/*
 * Returns false instead of waiting for a thread that is running an annex. No further thread enters
 * that annex.
 */
bool nic_annex_try_recall_all(struct nic *nic);

void nic_annexes_destroy(struct nic *nic);

/* Pass an object's `nic`. If the object is lent to an annex, this returns it to the device. */
static inline void nic_recall(struct nic *holder)
{
	if (unlikely(holder->as_annex))
		nic_annex_recall(holder->as_annex);
}

/* nic_find_qp() for a packet that has reached `nic`. */
static inline struct nic_qp *nic_find_destination_qp(struct nic *nic, uint32_t qpn)
{
	struct nic_qp *qp = nic_find_qp(nic, qpn);

	if (qp && unlikely(qp->nic != nic))
		nic_recall(qp->nic);
	return qp;
}
