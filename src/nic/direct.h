/*
 * Direct placement: the requester carries out an RC WRITE or READ in the peer's memory, and sends
 * no packet. The responder grants this when a QP is connected, and when a region is registered or
 * used. It revokes the grant before the QP or the region changes.
 *
 * A requester places a small request when that is quicker than packets. It places any request when
 * its peer has stalled, since an adapter serves them while the target's program is stopped.
 */
#pragma once

#include "nic/qp.h"

/* Offers the peer a grant, for the key with which the responder has just served a request. */
void nic_direct_offer_served_key(struct nic_qp *qp);

/* Each of these offers what it can: a QP to its peer, a key to all peers, or every QP. */
void nic_direct_offer_qp(struct nic_qp *qp);
void nic_direct_offer_key(struct nic *nic, uint32_t key);
void nic_direct_offer_all(struct nic_engine *engine);
/* Called by the link. */
void nic_direct_on_connected(struct link_sink *sink, struct link_path *path);

/* These return once no peer can still touch memory under the revoked grants. */
void nic_direct_revoke_key(struct nic *nic, uint32_t key);
void nic_direct_revoke_qp(struct nic_qp *qp);
void nic_direct_revoke_all(struct nic_engine *engine);

/* Drops the grant state of a stopped QP that is being reset or destroyed. */
void nic_direct_forget_qp(struct nic_qp *qp);

/* Moves the PSN that the responder expects past what its peer has placed. */
void nic_direct_catch_up(struct nic_qp *qp);

/* Whether nic_direct_catch_up() might move that PSN. */
static inline bool nic_direct_must_catch_up(const struct nic_qp *qp, const struct link_path *from)
{
	return from != qp->granted_to || !from->grants ||
	       grants_has_placement(from->grants, qp->qpn);
}

/* Returns false if the WQE must go as packets. Otherwise it has made progress, or failed. */
bool nic_direct_place(struct nic_qp *qp, const struct hw_send_wqe *wqe);

/* Takes back the QP's requests from a stalled peer, to place them. Returns whether it did. */
bool nic_direct_take_over(struct nic_qp *qp);

static inline bool nic_direct_suits(const struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	return (wqe->type == HW_WQE_WRITE || wqe->type == HW_WQE_READ) &&
	       qp->engine->link->direct_ops && qp->type == IBV_QPT_RC && !qp->is_remote;
}

/* Requires that nothing is in flight, because a placement must not overtake a packet. */
static inline bool nic_direct_is_possible(const struct nic_qp *qp, const struct hw_send_wqe *wqe)
{
	return qp->requester.unsent_psn == qp->requester.unacked_psn && nic_direct_suits(qp, wqe);
}

/* For the fast path: whether nic_direct_place() might take the WQE. This test changes nothing. */
static inline bool nic_direct_may_be_chosen(const struct nic_qp *qp, struct link_path *path,
                                            const struct hw_send_wqe *wqe)
{
	struct link *link = qp->engine->link;

	return nic_direct_is_possible(qp, wqe) && link->direct_ops->may_prefer(link, path);
}
