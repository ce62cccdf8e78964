/* Finds the circle that a QP belongs to. See circle.h. */
#include "nic/circle.h"

static bool is_connected_within_device(const struct nic_qp *qp)
{
	return qp->transport == PACKET_RC && !qp->srq && !qp->is_remote && !qp->granted_to &&
	       (qp->attr.qp_state == IBV_QPS_RTR || qp->attr.qp_state == IBV_QPS_RTS) &&
	       nic_find_qp(qp->nic, qp->attr.dest_qp_num) && nic_qp_path(qp);
}

/* A QP at rest is on none of the device's lists of pending work. */
static bool is_at_rest(const struct nic_qp *qp)
{
	return nic_qp_has_sent_all(qp) && list_is_empty(&qp->turn) &&
	       list_is_empty(&qp->answering) && !qp->notifier.count;
}

static bool add_qp(struct nic *nic, struct nic_circle *circle, struct nic_qp *qp)
{
	for (unsigned i = 0; i < circle->count; i++)
		if (circle->qps[i] == qp)
			return true;
	if (circle->count == CIRCLE_MAX_QPS || qp->nic != nic || !is_connected_within_device(qp) ||
	    !is_at_rest(qp))
		return false;
	circle->qps[circle->count++] = qp;
	return true;
}

static bool add_users(struct nic *nic, struct nic_circle *circle, const struct nic_cq *cq)
{
	if (cq->armed || cq->overflowed || cq->completion.count)
		return false;
	list_for_each(node, &cq->users)
		if (!add_qp(nic, circle, container_of(node, struct nic_cq_user, link)->qp))
			return false;
	return true;
}

/* Each CQ's users are visited once, for the first QP in the circle that uses the CQ. */
static bool is_first_with(const struct nic_circle *circle, unsigned index, const struct nic_cq *cq)
{
	for (unsigned i = 0; i < index; i++)
		if (circle->qps[i]->send_cq.cq == cq || circle->qps[i]->recv_cq.cq == cq)
			return false;
	return true;
}

bool nic_circle_find(struct nic *nic, struct nic_qp *qp, struct nic_circle *circle)
{
	circle->count = 0;
	if (!add_qp(nic, circle, qp))
		return false;
	for (unsigned i = 0; i < circle->count; i++) {
		struct nic_qp *member = circle->qps[i];
		const struct nic_cq *cqs[] = { member->send_cq.cq, member->recv_cq.cq };

		if (!add_qp(nic, circle, nic_find_qp(nic, member->attr.dest_qp_num)))
			return false;
		for (size_t j = 0; j < ARRAY_SIZE(cqs); j++)
			if (is_first_with(circle, i, cqs[j]) && !add_users(nic, circle, cqs[j]))
				return false;
	}
	return true;
}
