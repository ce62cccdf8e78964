/*
 * Direct placement: the requester carries out a whole RC WRITE or READ in the peer's memory, with
 * no packet. The responder grants that for a QP and a region once it has served them itself, and
 * takes the grant back before anything about them changes.
 */
#pragma once

#include "nic/qp.h"

/* The responder has just served a request with that key. */
void nic_direct_offer(struct nic_qp *qp, uint32_t key);

/* Each returns once no peer can touch memory under the old terms. */
void nic_direct_revoke_key(struct nic *nic, uint32_t key);
void nic_direct_revoke_qp(struct nic_qp *qp);
void nic_direct_revoke_all(struct nic *nic);

/* For a QP that is stopped, and is now reset or destroyed. */
void nic_direct_forget_qp(struct nic_qp *qp);

/* Moves the PSN that the responder expects past what its peer has placed. */
void nic_direct_catch_up(struct nic_qp *qp);

/* Returns false if the WQE must go as packets. Otherwise it has completed, or failed. */
bool nic_direct_place(struct nic_qp *qp, const struct hw_send_wqe *wqe);

/* A placement must not overtake a packet. An answer also shows that the two ends' PSNs agree. */
static inline bool nic_direct_is_possible(const struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	const struct nic_requester *requester = &qp->requester;

	return (wqe->type == HW_WQE_WRITE || wqe->type == HW_WQE_READ) &&
	       requester->unsent_psn == requester->done_psn && requester->was_answered &&
	       qp->nic->link->direct_ops && !qp->is_remote;
}
