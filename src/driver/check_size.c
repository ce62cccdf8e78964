/*
 * --check: reports a CQ that is too small for all the WRs that its QPs can post. Unsignaled sends
 * count, because they too produce a completion when they are flushed. The check uses the sizes that
 * the program asked for, because another adapter may not round them up.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "diag/misuse.h"
#include "driver/check.h"
#include "driver/qp.h"
#include "driver/srq.h"

enum {
	/* UCX and others share a CQ this large among many QPs, and track its room themselves. */
	LARGE_CQ = 1024,
};

/* Guarded by the device's list lock. */
struct check_size {
	uint32_t asked;
	uint64_t demand;
	uint32_t srq_demand; /* the depth of the largest SRQ that has completed into the CQ */
	bool has_held_a_qp;  /* it was large enough for an earlier QP */
	bool is_reported;
	struct stack creation;
};

void check_cq_sized(struct drv_cq *cq, uint32_t asked)
{
	struct stack here;

	if (!check_option_is_on())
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
	bool is_outgrown = size->has_held_a_qp && size->asked < LARGE_CQ && !size->srq_demand;

	size->has_held_a_qp |= demand > 0;
	if (demand <= size->asked || size->is_reported)
		return;
	size->is_reported = true;
	misuse_here(
		is_outgrown ? MISUSE_CQ_OUTGROWN : MISUSE_CQ_SMALL,
		(struct misuse_site){ "the CQ was created", &size->creation }, "the QP was created",
		"CQ %u is too small for its QPs: it was asked to hold %u completion%s, and they "
		"can have %" PRIu64 " WRs outstanding",
		cq->id, size->asked, plural(size->asked), demand);
}

void check_on_qp_created(struct drv_qp *qp, const struct drv_qp_init *init)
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
	if (qp->receives.cq != qp->sends.cq)
		report_if_too_small(qp->receives.cq);
	lock_release(&qp->device->list_lock);
}

void check_on_qp_destroyed(struct drv_qp *qp)
{
	if (!qp->sends.cq->check || !qp->receives.cq->check)
		return;
	lock_acquire(&qp->device->list_lock);
	qp->sends.cq->check->demand -= qp->sends.demand;
	qp->receives.cq->check->demand -= qp->receives.demand;
	lock_release(&qp->device->list_lock);
}
