/*
 * Direct placement: the requester carries out a whole RC WRITE or READ in the peer's memory, and
 * sends no packet. The responder grants this for a QP and a region after it has served one such
 * request itself. It revokes the grant before the QP or the region changes.
 */
#pragma once

#include "nic/qp.h"

/* Offers the peer a grant, after the responder has served a request with this key. */
void nic_direct_offer(struct nic_qp *qp, uint32_t key);

/* These return once no peer can still touch memory under the revoked grants. */
void nic_direct_revoke_key(struct nic *nic, uint32_t key);
void nic_direct_revoke_qp(struct nic_qp *qp);
void nic_direct_revoke_all(struct nic *nic);

/* Drops the grant state of a stopped QP that is being reset or destroyed. */
void nic_direct_forget_qp(struct nic_qp *qp);

/* Moves the PSN that the responder expects past what its peer has placed. */
void nic_direct_catch_up(struct nic_qp *qp);

/* Returns false if the WQE must go as packets. Otherwise it has completed, or failed. */
bool nic_direct_place(struct nic_qp *qp, const struct hw_send_wqe *wqe);

/*
 * Requires that nothing is in flight, because a placement must not overtake a packet. Also requires
 * an earlier response, which shows that the two ends agree on the PSN.
 */
static inline bool nic_direct_is_possible(const struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	const struct nic_requester *requester = &qp->requester;

	return (wqe->type == HW_WQE_WRITE || wqe->type == HW_WQE_READ) &&
	       requester->unsent_psn == requester->done_psn && requester->was_answered &&
	       qp->nic->link->direct_ops && !qp->is_remote;
}
