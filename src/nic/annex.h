/*
 * Annexes let threads run the device side by side. An annex is a small device with a lock and a
 * link of its own, to which a circle of QPs is lent while threads crowd the device's lock. It runs
 * the same rounds, on the thread that posts, until that post is done.
 *
 * It does nothing else: it waits for no timer, raises no event, and knows no fault. For those, for
 * a command, and for a packet from outside the circle, the device recalls what it has lent. So its
 * copy of the device's keys stays true.
 *
 * Lock order: the device's > an annex's.
 */
#pragma once

#include "nic/qp.h"

/* Both are called without the device's lock. The second returns whether it left nothing to do. */
bool nic_annex_will_fetch(struct nic *nic, uint32_t qpn);
bool nic_annex_serve(struct nic *nic, uint32_t qpn);

/* The rest need that lock. This one lends the QP's circle if it can, and returns whether it did. */
bool nic_annex_lend(struct nic *nic, uint32_t qpn);

void nic_annex_recall(struct nic_annex *annex);
void nic_annex_recall_all(struct nic *nic);

/* Returns false rather than wait for a thread that is in one. No other thread will enter it. */
bool nic_annex_try_recall_all(struct nic *nic);

void nic_annexes_destroy(struct nic *nic);

/* Takes an object's `nic`. Afterwards that object is the device's own. */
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
