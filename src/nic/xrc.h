/*
 * The responder's side of XRC. An XRC receive QP has no queue or PD of its own. Each request names
 * an SRQ in the QP's domain, and the QP takes on that SRQ with its PD and CQ. From there on the
 * responder treats it as an RC QP that uses an SRQ.
 *
 * A domain is a CQ that never gets an entry. Its receive QPs are created with it as both their CQs,
 * so they all run on its engine.
 */
#pragma once

#include "nic/qp.h"

/* Returns NULL unless the number names an SRQ in the QP's domain. */
struct nic_srq *nic_xrc_find_srq(const struct nic_qp *qp, uint32_t srqn);

/* Returns false if there is no such SRQ, or if the QP has begun a message for another one. */
bool nic_xrc_select_srq(struct nic_qp *qp, uint32_t srqn);

/* Drops the QP's SRQ, and any receive that it holds from there. */
void nic_xrc_leave_srq(struct nic_qp *qp);

/* Afterwards no request finds the SRQ, and it gets no more CQEs. Needs every engine's lock. */
void nic_xrc_detach_srq(struct nic_srq *srq);
