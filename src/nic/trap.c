#include "nic/trap.h"

#include "util/barrier.h"

enum {
	PATIENCE_MS = 500
}; /* with a peer that answers nothing at all */

bool nic_trap_allows_next(struct nic_qp *qp)
{
	struct nic_requester *requester = &qp->requester;
	struct nic *nic = qp->nic;

	while (requester->trap != load_acquire(&qp->requests.producer) && !nic->halted) {
		const struct hw_wqe_header *wqe = hw_ring_at(&qp->requests.ring, requester->trap);

		if (wqe->trap) {
			if (qp->attr.qp_state != IBV_QPS_RTS)
				return requester->next != requester->trap;
			if (requester->oldest != requester->trap && !requester->peer_is_slow) {
				if (!timer_is_running(&requester->trap_timer))
					nic_start_timer(nic, &requester->trap_timer,
					                PATIENCE_MS * NS_PER_MS);
				return requester->next != requester->trap;
			}
			timer_stop(&nic->timers, &requester->trap_timer);
			nic_strike(nic, faults_on_trap(nic->faults, wqe->trap, nic->spec->name));
		}
		requester->trap += hw_wqe_bytes(wqe);
	}
	return !nic->halted;
}

void nic_trap_on_timer(struct timer *timer)
{
	struct nic_qp *qp = container_of(timer, struct nic_qp, requester.trap_timer);

	qp->requester.peer_is_slow = true;
	if (nic_trap_allows_next(qp))
		nic_qp_wake(qp);
}
