/* Fires the rules of a WQE that the driver tagged when it was posted. See tag.h. */
#include "nic/fault/tag.h"

#include "nic/fault/inject.h"
#include "nic/fault/wqe_error.h"

const struct fault_rule *nic_tag_trigger(struct nic_qp *qp, uint16_t tag)
{
	struct fault_context context = nic_fault_context(qp, POINT_WR);
	const struct fault_rule *cqe_error = NULL;
	struct fault_hits hits;

	faults_trigger_tag(qp->engine->faults, tag, &context, &hits);
	for (unsigned i = 0; i < hits.count; i++) {
		if (hits.rules[i]->kind == FAULT_CQE_ERROR && !cqe_error)
			cqe_error = hits.rules[i];
		nic_inject(qp, hits.rules[i], POINT_WR);
	}
	return cqe_error;
}

/* Returns whether the requester may go on with the WQEs before the tagged one. */
static bool wait_at_tag(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;

	if (qp->attr.qp_state == IBV_QPS_RTS && !timer_is_running(&requester->fault_timer))
		nic_start_timer(qp->engine, &requester->fault_timer, NIC_TIMEOUT_NS);
	return requester->next != requester->next_tag_position;
}

bool nic_tag_allows_next(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;

	/* No WQE after one with an injected error will start, so their tags are not triggered. */
	while (nic_requester_is_running(qp) && !requester->wqe_error.error &&
	       requester->next_tag_position != requester->posted) {
		uint32_t position = requester->next_tag_position;
		const struct hw_send_wqe *wqe = hw_ring_at(&qp->requests.ring, position);

		if (wqe->header.tag && (qp->attr.qp_state != IBV_QPS_RTS ||
		                        (requester->oldest != position && !requester->is_delayed)))
			return wait_at_tag(qp);
		requester->next_tag_position += hw_wqe_bytes(&wqe->header);
		if (!wqe->header.tag)
			continue;
		timer_stop(&qp->engine->timers, &requester->fault_timer);

		const struct fault_rule *cqe_error = nic_tag_trigger(qp, wqe->header.tag);

		if (cqe_error)
			nic_inject_wqe_error(qp, position, cqe_error);
	}
	return nic_requester_is_running(qp) && nic_wqe_error_advance(qp);
}

void nic_tag_on_timer(struct timer *timer)
{
	struct nic_qp *qp = container_of(timer, struct nic_qp, requester.fault_timer);

	if (qp->requester.wqe_error.awaits_peer_failure) {
		nic_wqe_error_complete(qp);
		return;
	}
	qp->requester.is_delayed = true;
	if (nic_tag_allows_next(qp))
		nic_qp_wake(qp);
}
