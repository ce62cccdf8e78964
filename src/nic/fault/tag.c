#include "nic/fault/tag.h"

#include "nic/fault/inject.h"
#include "nic/fault/wqe_error.h"

const struct fault_rule *nic_trap_spring(struct nic_qp *qp, uint16_t trap)
{
	struct fault_site site = nic_fault_site(qp, POINT_WR);
	const struct fault_rule *cqe_error = NULL;
	struct fault_hits hits;

	faults_spring_trap(qp->nic->faults, trap, &site, &hits);
	for (unsigned i = 0; i < hits.count; i++) {
		if (hits.rules[i]->kind == FAULT_CQE_ERROR && !cqe_error)
			cqe_error = hits.rules[i];
		nic_strike(qp, hits.rules[i], POINT_WR);
	}
	return cqe_error;
}

/* Returns whether the requester may go on with the WQEs before the trap. */
static bool hold(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;

	if (qp->attr.qp_state == IBV_QPS_RTS && !timer_is_running(&requester->trap_timer))
		nic_start_timer(qp->nic, &requester->trap_timer, NIC_PATIENCE_NS);
	return requester->next != requester->trap;
}

bool nic_trap_allows_next(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;

	/* Nothing behind a doomed WQE will start, so its traps are left for other WRs. */
	while (nic_requester_is_running(qp) && !requester->doom.error &&
	       requester->trap != requester->posted) {
		uint32_t position = requester->trap;
		const struct hw_send_wqe *wqe = hw_ring_at(&qp->requests.ring, position);

		if (wqe->header.trap &&
		    (qp->attr.qp_state != IBV_QPS_RTS ||
		     (requester->oldest != position && !requester->peer_is_slow)))
			return hold(qp);
		requester->trap += hw_wqe_bytes(&wqe->header);
		if (!wqe->header.trap)
			continue;
		timer_stop(&qp->nic->timers, &requester->trap_timer);

		const struct fault_rule *cqe_error = nic_trap_spring(qp, wqe->header.trap);

		if (cqe_error)
			nic_doom(qp, position, cqe_error);
	}
	return nic_requester_is_running(qp) && nic_doom_allows_next(qp);
}

void nic_trap_on_timer(struct timer *timer)
{
	struct nic_qp *qp = container_of(timer, struct nic_qp, requester.trap_timer);

	if (qp->requester.doom.told_peer) {
		nic_doom_conclude(qp);
		return;
	}
	qp->requester.peer_is_slow = true;
	if (nic_trap_allows_next(qp))
		nic_qp_wake(qp);
}
