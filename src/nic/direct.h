/*
 * Direct placement: the requester carries out a whole RC WRITE or READ in the peer's memory, and
 * sends no packet. The responder grants this for a QP and a region after it has served one such
 * request itself. It revokes the grant before the QP or the region changes.
 */
#pragma once

#include "nic/qp.h"

/* Offers the peer a grant, for the key with which the responder has just served a request. */
void nic_direct_offer_served_key(struct nic_qp *qp);

/* These return once no peer can still touch memory under the revoked grants. */
void nic_direct_revoke_key(struct nic *nic, uint32_t key);
void nic_direct_revoke_qp(struct nic_qp *qp);
void nic_direct_revoke_all(struct nic_engine *engine);

/* Drops the grant state of a stopped QP that is being reset or destroyed. */
void nic_direct_forget_qp(struct nic_qp *qp);

/* Moves the PSN that the responder expects past what its peer has placed. */
void nic_direct_catch_up(struct nic_qp *qp);

/* Whether that might move it. */
static inline bool nic_direct_must_catch_up(const struct nic_qp *qp, const struct link_path *from)
{
	return from != qp->granted_to ||
	       (from->grants && grants_has_placement(from->grants, qp->qpn));
}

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
	       qp->engine->link->direct_ops && !qp->is_remote;
}

/* If not, the WQE goes as packets. It asks the link, but does not count as a chance to place. */
static inline bool nic_direct_may_be_chosen(const struct nic_qp *qp, struct link_path *path,
                                            const struct hw_send_wqe *wqe)
{
	struct link *link = qp->engine->link;

	return nic_direct_is_possible(qp, wqe) && link->direct_ops->may_prefer(link, path);
}
