#include "oracle.h"

#include <errno.h>

#include "nic/device.h"
#include "nic/receive.h"

enum {
	MAX_BUDGET = 8
};

uint64_t outstanding_in(const struct wr_totals *counts)
{
	uint64_t outstanding = counts->posted;

	for (size_t outcome = 0; outcome < OUTCOME_COUNT; outcome++)
		outstanding -= counts->outcomes[outcome];
	return outstanding;
}

static const struct wr_totals *counters_of(const struct queue *queue)
{
	return queue == &queue->end->sends ? &queue->end->counters.sends
	                                   : &queue->end->counters.receives;
}

bool queue_is_abandoned(const struct queue *queue)
{
	return world.is_strict && (host_has_stopped(queue->end->host) || queue->cq->is_broken);
}

void oracle_on_posted(struct queue *queue, struct work *work)
{
	struct end *end = queue->end;

	work->is_accepted = true;
	if (work->srq)
		return;
	*(queue->count++ ? &queue->newest->next : &queue->oldest) = work;
	queue->newest = work;
	if (end->pair->type == IBV_QPT_RC && end->last_write)
		work->earlier_write = end->last_write->remote;
	if (work->is_receive || work->must_fail || work->shares_target)
		return;
	if (work->opcode == IBV_WR_RDMA_WRITE || work->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ||
	    work->opcode == IBV_WR_ATOMIC_WRITE)
		work->remote->written_after = work->earlier_write;
	if (work->opcode == IBV_WR_RDMA_WRITE)
		end->last_write = work;
	if (work->opcode == IBV_WR_RDMA_READ)
		end->last_read = work;
}

void oracle_on_refused(struct work *work)
{
	note("QP %u: refuses WR %u", work->qpn, work->id);
	work->never_arrives = true;
	work_end(work);
}

static struct work *take_oldest(struct queue *queue)
{
	struct work *work = queue->oldest;

	queue->oldest = work->next;
	queue->count--;
	return work;
}

static void discard(struct queue *queue)
{
	while (queue->count)
		work_end(take_oldest(queue));
	queue->has_failed = false;
	require(outstanding_in(counters_of(queue)) == 0, "QP %u's counters have WRs after RESET",
	        queue->end->drv.qpn);
}

void oracle_on_discard(struct end *end)
{
	discard(&end->sends);
	discard(&end->receives);
	end->is_started = end->is_in_error = false;
	end->last_write = end->last_read = NULL;
}

void oracle_on_wakeup(struct drv_cq *drv)
{
	struct cq *cq = container_of(drv, struct cq, drv);

	note("host %u: CQ %u wakes", cq->host->index, drv->id);
	require(cq->arm != DRV_UNARMED, "CQ %u wakes, but is not armed", drv->id);
	totals.wakeups += cq->sleep != DRV_UNARMED;
	cq->arm = cq->sleep = DRV_UNARMED;
	cq->needs_wakeup = false;
}

void oracle_on_cq_event(struct drv_cq *drv, enum ibv_event_type event)
{
	struct cq *cq = container_of(drv, struct cq, drv);

	note("host %u: CQ %u has event %u", cq->host->index, drv->id, event);
	if (event != IBV_EVENT_CQ_ERR)
		return;
	require(cq->is_small || cq->host->may_break_cqs, "CQ %u overflows with room left", drv->id);
	cq->is_broken = true;
}

void oracle_on_qp_event(struct drv_qp *drv, enum ibv_event_type event)
{
	struct end *end = container_of(drv, struct end, drv);

	note("QP %u: has event %u", drv->qpn, event);
	if (event == IBV_EVENT_SQ_DRAINED)
		return;
	require(event == IBV_EVENT_QP_LAST_WQE_REACHED ? drv->srq && end->pair->excuses
	                                               : end->pair->excuses == ANY_EXCUSE,
	        "QP %u has event %u for no reason", drv->qpn, event);
	end->is_in_error = true;
}

/* After an error only a UC or UD send queue can go on, once it has left SQE. */
static bool stops_for_good(const struct queue *queue)
{
	return queue->end->pair->type == IBV_QPT_RC || queue == &queue->end->receives;
}

static void check_may_succeed(const struct queue *queue, const struct work *work)
{
	require(!queue->has_failed, "WR %u succeeds behind one that failed", work->id);
}

static void pass_over_silent_ones(struct queue *queue, const struct work *until)
{
	while (queue->oldest != until) {
		struct work *work = take_oldest(queue);

		require(!work->is_signaled, "WR %u completes, but WR %u before it never did",
		        until->id, work->id);
		check_may_succeed(queue, work);
		work_check_sent(queue->end, work, NULL);
		work_end(work);
	}
	take_oldest(queue);
}

static void take_failure(struct queue *queue, const struct work *work, const struct ibv_wc *wc)
{
	struct end *end = queue->end;
	bool is_flush = wc->status == IBV_WC_WR_FLUSH_ERR;

	require(end->pair->excuses & 1U << wc->status, "WR %u fails with status %u for no reason",
	        work->id, wc->status);
	require(is_flush || !queue->has_failed, "WR %u fails behind one that failed", work->id);
	queue->has_failed = stops_for_good(queue);
	end->is_in_error |= stops_for_good(queue) && !end->host->is_dead;
	queue->outcomes[is_flush ? OUTCOME_FLUSHED : OUTCOME_FAILED] += !work->srq;
	*(is_flush ? &totals.flushes : &totals.failures) += 1;
}

static struct queue *queue_for(const struct cq *cq, const struct work *work,
                               const struct ibv_wc *wc)
{
	for_each_end(end) {
		struct queue *queue = work->is_receive ? &end->receives : &end->sends;

		if (end->drv.qpn == wc->qp_num && queue->cq == cq &&
		    (work->srq ? work->srq == end->drv.srq : work->qpn == wc->qp_num))
			return queue;
	}
	fail("WR %u completes on another QP or CQ than its own", work->id);
}

/* Returns whether the WC must wake a program that waits for solicited ones. */
static bool take_wc(struct cq *cq, const struct ibv_wc *wc)
{
	struct work *work = work_find(wc->wr_id);
	bool is_solicited = wc->status != IBV_WC_SUCCESS;

	note("QP %u: WR %u completes, with status %u and vendor code %u", wc->qp_num,
	     (unsigned)wc->wr_id, wc->status, wc->vendor_err);
	require(work && work->is_accepted, "a WR completes that was never accepted");
	require(!work->has_ended, "WR %u has a second outcome", work->id);

	struct queue *queue = queue_for(cq, work, wc);
	struct end *end = queue->end;

	if (work->srq) {
		require(work->id >= end->next_srq_receive, "WR %u is out of order", work->id);
		end->next_srq_receive = work->id + 1;
	} else {
		pass_over_silent_ones(queue, work);
	}
	if (wc->status != IBV_WC_SUCCESS) {
		take_failure(queue, work, wc);
	} else {
		check_may_succeed(queue, work);
		queue->outcomes[OUTCOME_COMPLETED] += !work->srq;
		/* Short messages look alike, and only on RC is it certain which this is. */
		if (work->is_receive)
			is_solicited = work_check_received(end, work, wc)->is_solicited &&
			               end->pair->type == IBV_QPT_RC;
		else
			work_check_sent(end, work, wc);
	}
	work_end(work);
	return is_solicited;
}

static bool must_flush(const struct queue *queue)
{
	const struct host *host = queue->end->host;

	return !queue_is_abandoned(queue) && !host->is_paused &&
	       (host->is_dead || (queue->end->is_in_error && !host->may_withhold_flush));
}

/* Only unsignaled WRs that had succeeded can be left, and the driver has let go of those. */
static void check_flushed(struct queue *queue)
{
	require(outstanding_in(counters_of(queue)) == 0, "QP %u is in error, but does not flush",
	        queue->end->drv.qpn);
	while (queue->count) {
		struct work *work = take_oldest(queue);

		require(!work->is_signaled, "WR %u has vanished", work->id);
		check_may_succeed(queue, work);
		work_check_sent(queue->end, work, NULL);
		work_end(work);
	}
}

/* Those that were in error before a poll have nothing left if it finds nothing. */
static unsigned list_flushing(const struct cq *cq, struct queue **queues)
{
	unsigned count = 0;

	for_each_end(end) {
		if (end->sends.cq == cq && must_flush(&end->sends))
			queues[count++] = &end->sends;
		if (end->receives.cq == cq && must_flush(&end->receives))
			queues[count++] = &end->receives;
	}
	return count;
}

/* Only a flush may come without a time. */
static int poll_with_time(struct cq *cq, struct ibv_wc *wc)
{
	uint64_t time_ns = 0;
	int count = drv_cq_poll_timed(&cq->drv, wc, &time_ns);

	if (count <= 0 || (!time_ns && wc->status == IBV_WC_WR_FLUSH_ERR))
		return count;
	require(time_ns && time_ns >= cq->last_time_ns && time_ns <= world.net.now_ns,
	        "WR %u completes at a time that cannot be", (unsigned)wc->wr_id);
	cq->last_time_ns = time_ns;
	return count;
}

bool oracle_poll(struct cq *cq)
{
	struct queue *flushing[MAX_PAIRS * 4];
	unsigned flushing_count = list_flushing(cq, flushing);
	struct ibv_wc wcs[MAX_BUDGET];
	int budget = 1 + (int)below(one_in(2) ? 2 : MAX_BUDGET);
	int count = cq->drv.stamps_time && budget == 1 ? poll_with_time(cq, wcs)
	                                               : drv_cq_poll(&cq->drv, budget, wcs);

	if (count == -EOVERFLOW && world.is_strict && cq->is_broken)
		return false;
	require(count >= 0 && count <= budget, "a poll for %d gives %d", budget, count);
	for (int i = 0; i < count; i++) {
		bool is_solicited = take_wc(cq, &wcs[i]);

		cq->needs_wakeup |= cq->sleep == DRV_ARMED_FOR_ANY ||
		                    (cq->sleep == DRV_ARMED_FOR_SOLICITED && is_solicited);
	}
	for (unsigned i = 0; i < flushing_count && count == 0; i++)
		if (!queue_is_abandoned(flushing[i]))
			check_flushed(flushing[i]);
	return count > 0;
}

void oracle_drain(struct cq *cq)
{
	while (oracle_poll(cq))
		;
}

void oracle_sleep(struct cq *cq, bool solicited_only)
{
	note("host %u: arms CQ %u, solicited only %u", cq->host->index, cq->drv.id, solicited_only);
	if (cq->arm != DRV_ARMED_FOR_ANY)
		cq->arm = solicited_only ? DRV_ARMED_FOR_SOLICITED : DRV_ARMED_FOR_ANY;
	drv_cq_arm(&cq->drv, solicited_only);
	totals.silent_arms += world.is_strict && cq->arm == DRV_ARMED_FOR_ANY &&
	                      drv_cq_may_have_completions(&cq->drv);
	oracle_drain(cq);
	cq->sleep = cq->arm;
}

static void check_counters(const struct queue *queue)
{
	static const enum wr_outcome visible[] = { OUTCOME_COMPLETED, OUTCOME_FAILED,
		                                   OUTCOME_FLUSHED };
	const struct wr_totals *counters = counters_of(queue);

	for (size_t i = 0; i < ARRAY_SIZE(visible); i++)
		require(counters->outcomes[visible[i]] == queue->outcomes[visible[i]],
		        "QP %u's counters disagree with its completions", queue->end->drv.qpn);
	require(outstanding_in(counters) <= queue->count,
	        "QP %u's counters have WRs that have ended", queue->end->drv.qpn);
}

void oracle_check_step(void)
{
	for_each_cq(cq) {
		if (cq->host->is_paused || (world.is_strict && cq->host->is_dead))
			continue;
		if (cq->sleep == DRV_ARMED_FOR_ANY && drv_cq_may_have_completions(&cq->drv))
			oracle_poll(cq);
		require(!cq->needs_wakeup, "CQ %u on host %u has a completion, but is not woken",
		        cq->drv.id, cq->host->index);
	}
	for_each_end(end) {
		check_counters(&end->sends);
		check_counters(&end->receives);
	}
}

/* RESET discards receives that the program cannot name, so only the device knows what is left. */
void oracle_check_idle_srq(const struct host *host, const struct srq *srq)
{
	struct nic *nic = nic_of(host->device->hw);
	const struct nic_srq *in_device = id_table_find(&nic->srqs, srq->drv.id);

	require(host_has_stopped(host) || outstanding_in(&srq->counters.receives) ==
	                                          in_device->posted - in_device->taken,
	        "host %u's SRQ has lost a receive", host->index);
}
