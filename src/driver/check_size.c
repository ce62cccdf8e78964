/*
 * --check: reports a CQ that is too small for all the WRs that its QPs can post. Unsignaled sends
 * count, because they too produce a completion when they are flushed. The check uses the sizes that
 * the program asked for, because another adapter may not round them up.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "diag/misuse.h"
#include "driver/check.h"
#include "driver/qp.h"
#include "driver/srq.h"

/* Guarded by the device's list lock. */
struct check_size {
	uint32_t asked;
	uint64_t demand;
	uint32_t srq_demand; /* the depth of the largest SRQ that has completed into the CQ */
	bool is_reported;
	struct stack creation;
};

void check_cq_sized(struct drv_cq *cq, uint32_t asked)
{
	struct stack here;

	if (!misuse_is_checked())
		return;
	stack_capture(&here);
	lock_acquire(&cq->device->list_lock);
	if (!cq->check)
		cq->check = calloc(1, sizeof(*cq->check));
	if (cq->check) {
		cq->check->asked = asked;
		cq->check->creation = here;
	}
	lock_release(&cq->device->list_lock);
}

/* A depth of 1 does not count, because programs ask for one WR on a queue that they never use. */
static uint32_t demand_of(uint32_t depth)
{
	return depth > 1 ? depth : 0;
}

static void report_if_too_small(const struct drv_cq *cq)
{
	struct check_size *size = cq->check;
	uint64_t demand = size->demand + size->srq_demand;
	char message[MESSAGE_SIZE];

	if (demand <= size->asked || size->is_reported)
		return;
	size->is_reported = true;
	(void)snprintf(
		message, sizeof(message),
		"CQ %u is too small for its QPs: it was asked to hold %u completion%s, and they "
		"can have %" PRIu64 " WRs outstanding",
		cq->id, size->asked, plural(size->asked), demand);
	misuse_report_here(message, (struct misuse_site){ "the CQ was created", &size->creation },
	                   "the QP was created");
}

void check_qp_added(struct drv_qp *qp, const struct drv_qp_init *init)
{
	struct check_size *sends = qp->sends.cq->check;
	struct check_size *receives = qp->receives.cq->check;

	if (!sends || !receives || qp->is_gsi)
		return;
	qp->sends.demand = demand_of(init->cap.max_send_wr);
	qp->receives.demand = qp->srq ? 0 : demand_of(init->cap.max_recv_wr);
	lock_acquire(&qp->device->list_lock);
	sends->demand += qp->sends.demand;
	receives->demand += qp->receives.demand;
	if (qp->srq)
		receives->srq_demand =
			max_u32(receives->srq_demand, demand_of(qp->srq->asked_depth));
	report_if_too_small(qp->sends.cq);
	report_if_too_small(qp->receives.cq);
	lock_release(&qp->device->list_lock);
}

void check_qp_removed(struct drv_qp *qp)
{
	if (!qp->sends.cq->check || !qp->receives.cq->check)
		return;
	lock_acquire(&qp->device->list_lock);
	qp->sends.cq->check->demand -= qp->sends.demand;
	qp->receives.cq->check->demand -= qp->receives.demand;
	lock_release(&qp->device->list_lock);
}
