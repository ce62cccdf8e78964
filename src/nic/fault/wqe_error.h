/*
 * A send WQE that a cqe-error rule has picked. As much of it as the rule says is delivered and
 * acknowledged. If its status is one that a responder causes, the peer's QP is then made to fail
 * too. Only then does the WQE fail, so both ends are in their final state when the WC is seen.
 */
#pragma once

#include "nic/qp.h"

void nic_inject_wqe_error(struct nic_qp *qp, uint32_t position, const struct fault_rule *rule);

/*
 * Advances the WQE that has an injected error, if there is one. Returns whether the next packet may
 * be sent.
 */
bool nic_wqe_error_advance(struct nic_qp *qp);

/* Fails the WQE, once the peer's QP has failed or the wait for that has timed out. */
void nic_wqe_error_complete(struct nic_qp *qp);

/* The responder's side: a PACKET_FAULT has arrived. */
void nic_inject_receive_error(struct nic_qp *qp, const struct packet *packet);

static inline bool nic_has_wqe_error(const struct nic_qp *qp, uint32_t position)
{
	return unlikely(qp->requester.wqe_error.error) &&
	       qp->requester.wqe_error.position == position;
}

/* How much of the WQE at `position` is to be moved. */
static inline uint32_t nic_length_to_move(const struct nic_qp *qp, uint32_t position,
                                          uint32_t length)
{
	return nic_has_wqe_error(qp, position)
	               ? min_u32(length, qp->requester.wqe_error.psns_to_deliver << qp->mtu_log2)
	               : length;
}
