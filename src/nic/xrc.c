/* Gives an XRC receive QP the SRQ that each request names. See xrc.h. */
#include "nic/xrc.h"

/* A delayed CQE has reserved room in the present CQ, and a duplicate belongs there too. */
static void finish_with_cq(struct nic_cq_user *user)
{
	nic_write_delayed_cqes(user);
	user->last.queue = 0;
}

static void complete_into(struct nic_qp *qp, struct nic_cq *cq)
{
	struct nic_cq_user *user = &qp->recv_cq;

	if (user->cq == cq)
		return;
	finish_with_cq(user);
	list_remove(&user->link);
	list_append(&cq->users, &user->link);
	user->cq = cq;
}

struct nic_srq *nic_xrc_find_srq(const struct nic_qp *qp, uint32_t srqn)
{
	struct nic_srq *srq = id_table_find(&qp->engine->nic->srqs, srqn);

	return srq && srq->domain_cq == qp->send_cq.cq ? srq : NULL;
}

bool nic_xrc_select_srq(struct nic_qp *qp, uint32_t srqn)
{
	struct nic_srq *srq = nic_xrc_find_srq(qp, srqn);

	if (!srq || (srq != qp->srq && (qp->responder.in_message || qp->receive.held)))
		return false;
	complete_into(qp, srq->cq);
	qp->srq = srq;
	qp->pd = srq->pd;
	return true;
}

void nic_xrc_leave_srq(struct nic_qp *qp)
{
	complete_into(qp, qp->send_cq.cq);
	qp->srq = NULL;
	qp->receive.held = false;
	/* If a NAK is still to be sent for that receive, the QP then fails with an event. */
	qp->responder.error_is_on_receive = false;
}

/* A QP that now uses another SRQ of the same CQ may still have a delayed CQE for this one. */
void nic_xrc_detach_srq(struct nic_srq *srq)
{
	list_for_each_safe(node, &srq->cq->users) {
		struct nic_cq_user *user = container_of(node, struct nic_cq_user, link);

		if (user->qp->srq == srq)
			nic_xrc_leave_srq(user->qp);
		else if (user->qp->type == IBV_QPT_XRC_RECV)
			finish_with_cq(user);
	}
	srq->domain_cq = NULL;
}
