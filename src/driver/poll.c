/*
 * Polling a CQ. Each CQE is matched to the shadow queue, the driver's own record of posted WRs (see
 * queue.h), before any WR is retired. So a CQE that matches no WR changes nothing.
 *
 * One send CQE can complete many WRs. If the caller's array fills first, the CQ holds that CQE. A
 * poll first finishes the partly returned CQE, then takes the device's CQEs, and then flushes
 * queues in error.
 */
#include <endian.h>
#include <errno.h>

#include "driver/flush.h"
#include "driver/qp_error.h"
#include "driver/srq.h"
#include "driver/xrc.h"

/*
 * The QP cannot be freed while we hold the lock of one of its CQs, because destroy takes both CQs'
 * locks.
 */
static struct drv_qp *find_qp(struct drv_cq *cq, uint32_t qpn)
{
	struct drv_device *device = cq->device;
	struct drv_qp **known = drv_cq_known_qp(cq, qpn);

	if (likely(*known && (*known)->qpn == qpn))
		return *known;
	lock_acquire(&device->table_lock);

	struct drv_object *object = id_table_find(&device->tables[DRV_QPS], qpn >> HW_SUBTYPE_BITS);
	struct drv_qp *qp = object ? container_of(object, struct drv_qp, object) : NULL;

	*known = qp && (qp->sends.cq == cq || qp->receives.cq == cq) ? qp : NULL;
	lock_release(&device->table_lock);
	return *known;
}

/*
 * Sets `found` to the first RC send that still has a PSN at or after `psn`; if `fails`, that is the
 * send that failed. Returns false if `psn` is beyond all that was posted. Binds and local
 * invalidates (memory operations) take no PSN. They run in posting order, so one is done if a later
 * send has finished or failed.
 */
static bool find_by_psn(const struct drv_queue *queue, uint32_t psn, bool fails, uint64_t *found)
{
	uint64_t producer = load_acquire(&queue->producer);
	uint32_t start = queue->oldest_psn;
	uint32_t ahead = psn_distance(start, psn);

	*found = load_relaxed(&queue->consumer);
	if (ahead >= PSN_HALF)
		return false;
	for (uint64_t index = *found; index != producer; index++) {
		const struct shadow_entry *entry = drv_queue_at(queue, index);
		/* An RC send's `mark` is its last PSN. */
		uint32_t psns = psn_distance(start, psn_add(entry->mark, 1));

		if (entry->flags & SHADOW_MEMORY_OP)
			continue;
		if (psns > ahead) {
			*found = fails ? index : *found;
			return true;
		}
		ahead -= psns;
		start = psn_add(start, psns);
		*found = index + 1;
	}
	return ahead == 0;
}

/*
 * Finds a UC or UD send, or a memory operation, by its ring position, which for such a send is its
 * `mark`. The search stops at a signaled WR, because that WR's own CQE would have come first.
 */
static bool find_by_position(const struct drv_queue *queue, uint32_t position, bool is_memory_op,
                             uint64_t *found)
{
	uint64_t producer = load_acquire(&queue->producer);

	for (*found = load_relaxed(&queue->consumer); *found != producer; ++*found) {
		const struct shadow_entry *entry = drv_queue_at(queue, *found);

		if (is_memory_op == !!(entry->flags & SHADOW_MEMORY_OP) &&
		    (is_memory_op ? entry->memory_position : entry->mark) == position)
			return true;
		if ((entry->flags & (SHADOW_SIGNALED | SHADOW_CANCELLED)) == SHADOW_SIGNALED)
			break;
	}
	return false;
}

/* An error CQE never stands for a success, whatever code it holds. */
static uint16_t error_of(const struct hw_cqe_body *cqe)
{
	return cqe->vendor_error ? cqe->vendor_error : HW_ERR_UNKNOWN;
}

static void take_send_cqe(struct drv_queue *queue, uint32_t queue_and_owner,
                          const struct hw_cqe_body *cqe)
{
	bool is_memory_op = (queue_and_owner & HW_SUBTYPE_MASK) == HW_SQ_MEMORY;
	bool by_psn = drv_qp_is_reliable(queue->qp) && !is_memory_op;
	bool fails = cqe->type == HW_CQE_ERROR;
	uint8_t success = is_memory_op ? HW_CQE_MEMORY_OP
	                  : by_psn     ? HW_CQE_PROGRESS
	                               : HW_CQE_DATAGRAM;
	uint64_t index;

	if (!fails && cqe->type != success)
		return;
	/*
	 * A progress CQE holds the last PSN that is done, and an error CQE the first that is not.
	 */
	if (by_psn ? !find_by_psn(queue, psn_add(cqe->psn, !fails), fails, &index)
	           : !find_by_position(queue, cqe->wqe, is_memory_op, &index))
		return;
	queue->cq->unfinished = (struct drv_retirement){
		.queue = queue,
		.until = by_psn || fails ? index : index + 1,
		.fails = fails,
		.vendor_error = error_of(cqe),
		.completions = cqe->completions,
	};
}

/*
 * Flushes the rest of this queue at once. Poll must not block, so a deferred work item flushes the
 * QP's other queue (see qp_error.h).
 */
static void fail_queue(struct drv_queue *queue)
{
	drv_flush_start_locked(queue);
	drv_qp_schedule_error(queue->qp, queue->qp->epoch, DRV_NO_EVENT);
}

/*
 * Frees the room in the CQ before retiring the WR, because another thread may post into the WR's
 * slot at once.
 */
static void retire_for_unfinished(struct drv_cq *cq, uint16_t vendor_error, struct wc_array *wcs)
{
	struct drv_retirement *cqe = &cq->unfinished;

	if (cqe->completions && (drv_queue_oldest(cqe->queue)->flags & SHADOW_SIGNALED)) {
		cqe->completions--;
		drv_cq_count_polled(cq, 1);
	}
	drv_retire(cqe->queue, vendor_error, wcs);
}

/* Retires the WRs that the partly returned send CQE completes, and then drops that CQE. */
static void resume_unfinished(struct drv_cq *cq, struct wc_array *wcs)
{
	struct drv_retirement *cqe = &cq->unfinished;
	struct drv_queue *queue = cqe->queue;

	while (load_relaxed(&queue->consumer) != cqe->until) {
		if (wc_array_is_full(wcs))
			return;
		retire_for_unfinished(cq,
		                      drv_queue_oldest(queue)->flags & SHADOW_CANCELLED
		                              ? HW_ERR_SW_FLUSHED
		                              : HW_OK,
		                      wcs);
	}
	if (unlikely(cqe->fails)) {
		const struct shadow_entry *entry = drv_queue_oldest(queue);

		if (entry && wc_array_is_full(wcs))
			return;
		/*
		 * SHADOW_CANCELLED means that the program has since moved the QP from the send
		 * queue error state (IBV_QPS_SQE) back to RTS, so the queue must not fail again.
		 */
		if (!entry || !(entry->flags & SHADOW_CANCELLED))
			fail_queue(queue);
		if (entry)
			retire_for_unfinished(cq, cqe->vendor_error, wcs);
	}
	drv_cq_count_polled(cq, cqe->completions);
	cqe->queue = NULL;
}

static bool is_connected_receive_type(uint8_t type)
{
	return type >= HW_CQE_SEND && type <= HW_CQE_WRITE_IMM;
}

static bool is_receive_type(const struct drv_qp *qp, uint8_t type)
{
	if (qp->type == IBV_QPT_UD)
		return type == HW_CQE_DATAGRAM || type == HW_CQE_DATAGRAM_IMM;
	return is_connected_receive_type(type);
}

static void describe_receive(struct ibv_wc *wc, const struct hw_cqe_body *cqe)
{
	wc->byte_len = cqe->length;
	if (cqe->type == HW_CQE_WRITE_IMM)
		wc->opcode = IBV_WC_RECV_RDMA_WITH_IMM;
	if (cqe->type == HW_CQE_DATAGRAM || cqe->type == HW_CQE_DATAGRAM_IMM) {
		wc->wc_flags = cqe->network == HW_NETWORK_NONE ? 0 : IBV_WC_GRH;
		wc->slid = cqe->source_lid;
		wc->src_qp = cqe->source_qpn;
		/* RoCE has no service level, and UCX reads the header's type here as on mlx5. */
		wc->sl = cqe->network == HW_NETWORK_GRH ? 0 : cqe->network;
	}
	if (cqe->type == HW_CQE_SEND_INVALIDATE) {
		wc->wc_flags = IBV_WC_WITH_INV;
		wc->invalidated_rkey = cqe->immediate;
	} else if (cqe->type != HW_CQE_DATAGRAM && cqe->type != HW_CQE_SEND) {
		wc->wc_flags |= IBV_WC_WITH_IMM;
		wc->imm_data = htobe32(cqe->immediate);
	}
}

/* Returns NULL if the CQE does not name the oldest receive, or a posted receive of the SRQ. */
static struct ibv_wc *retire_receive(struct drv_queue *queue, uint32_t wqe, uint16_t error,
                                     struct wc_array *wcs)
{
	struct drv_qp *qp = queue->qp;
	const struct shadow_entry *oldest = drv_queue_oldest(queue);
	uint64_t wr_id;

	if (!qp->srq)
		return oldest && oldest->mark == wqe ? drv_retire(queue, error, wcs) : NULL;
	return drv_srq_retire(qp->srq, wqe, drv_outcome_of(error, true), &wr_id)
	               ? wc_array_add(wcs, qp, wr_id, IBV_WC_RECV, error)
	               : NULL;
}

static void take_receive_cqe(struct drv_queue *queue, uint32_t queue_and_owner,
                             const struct hw_cqe_body *cqe, struct wc_array *wcs)
{
	if (likely(is_receive_type(queue->qp, cqe->type) && !(queue_and_owner & HW_CQE_IS_SQ))) {
		if (unlikely(queue->check))
			check_end_send_watches(queue->qp->sends.check);

		struct ibv_wc *wc = retire_receive(queue, cqe->wqe, HW_OK, wcs);

		if (wc)
			describe_receive(wc, cqe);
	} else if (cqe->type == HW_CQE_ERROR) {
		/*
		 * The responder sends its READ responses from an internal SQ, which reports to the
		 * receive CQ. An error there names no WQE, so it fails the oldest receive.
		 */
		const struct shadow_entry *oldest = drv_queue_oldest(queue);
		bool names_wqe = !(queue_and_owner & HW_CQE_IS_SQ);
		bool retired = (names_wqe || oldest) &&
		               retire_receive(queue, names_wqe ? cqe->wqe : oldest->mark,
		                              error_of(cqe), wcs);

		if (retired || !names_wqe)
			fail_queue(queue);
	}
}

/* After an error CQE, the QP's EQE moves the QP to ERR. */
static void take_xrc_cqe(struct drv_cq *cq, uint32_t qpn, const struct hw_cqe_body *cqe,
                         struct wc_array *wcs)
{
	if (is_connected_receive_type(cqe->type)) {
		struct ibv_wc *wc = drv_xrc_retire(cq, qpn, cqe, HW_OK, wcs);

		if (wc)
			describe_receive(wc, cqe);
	} else if (cqe->type == HW_CQE_ERROR) {
		drv_xrc_retire(cq, qpn, cqe, error_of(cqe), wcs);
	}
}

/*
 * Returns the entry to the device before retiring its WR, for the reason given at
 * retire_for_unfinished().
 */
static void take_cqe(struct drv_cq *cq, struct wc_array *wcs)
{
	uint32_t head = load_relaxed(&cq->head);
	struct hw_cqe_body cqe = drv_cq_entry(cq, head)->body;
	uint32_t queue_and_owner = load_relaxed(&drv_cq_entry(cq, head)->queue_and_owner);
	uint32_t qpn = queue_and_owner & HW_ID_MASK & ~HW_SUBTYPE_MASK;
	bool is_xrc = hw_cqe_is_of_xrc_srq(queue_and_owner);
	struct drv_qp *qp = is_xrc ? NULL : find_qp(cq, qpn);
	struct drv_queue *queue = qp ? drv_qp_queue_of(qp, queue_and_owner) : NULL;
	bool is_ours = queue && queue->cq == cq;

	cq->taken_ns = drv_cq_entry(cq, head)->time_ns;
	drv_cq_advance(cq, head + 1);
	if (is_ours && queue == &qp->sends)
		take_send_cqe(queue, queue_and_owner, &cqe);
	if (!cq->unfinished.queue)
		drv_cq_count_polled(cq, cqe.completions);
	if (is_ours && queue == &qp->receives)
		take_receive_cqe(queue, queue_and_owner, &cqe, wcs);
	if (is_xrc)
		take_xrc_cqe(cq, qpn, &cqe, wcs);
}

/*
 * Returns HW_ENTRY_NEW if the array is full, and otherwise the state of the entry at which it
 * stopped.
 */
static enum hw_entry_state take_cqes(struct drv_cq *cq, struct wc_array *wcs)
{
	for (;;) {
		if (cq->unfinished.queue)
			resume_unfinished(cq, wcs);
		if (wc_array_is_full(wcs))
			return HW_ENTRY_NEW;

		enum hw_entry_state state = drv_cq_entry_state(cq, load_relaxed(&cq->head));

		if (state != HW_ENTRY_NEW)
			return state;
		take_cqe(cq, wcs);
	}
}

/*
 * Only wr_id, status, qp_num and vendor_err are defined in an error's WC; see ibv_poll_cq(3).
 * --strict fills the other fields with wrong values, to expose programs that read them.
 */
static void poison_undefined_fields(struct ibv_wc *wc, const struct ibv_wc *end)
{
	for (; wc != end; wc++) {
		/* mlx5 gives no length for a WR that brought no data. */
		if (!(wc->opcode & IBV_WC_RECV) && wc->opcode != IBV_WC_RDMA_READ &&
		    wc->opcode != IBV_WC_COMP_SWAP && wc->opcode != IBV_WC_FETCH_ADD)
			wc->byte_len = 0x5adbad5a;
		if (wc->status == IBV_WC_SUCCESS)
			continue;
		wc->opcode = wc->opcode & IBV_WC_RECV ? IBV_WC_SEND : IBV_WC_RECV;
		wc->wc_flags = IBV_WC_WITH_IMM | IBV_WC_GRH;
		wc->byte_len = wc->imm_data = 0x5adbad5a;
		wc->src_qp = 0xbad5a;
	}
}

/* The general path, after the fast path has filled in `taken` WCs. Releases the CQ's lock. */
static NOINLINE int poll_in_full(struct drv_cq *cq, int budget, struct ibv_wc *array, int taken,
                                 uint64_t *time_ns)
{
	struct wc_array wcs = { .next = array + taken, .end = budget > 0 ? array + budget : array };
	enum hw_entry_state state = take_cqes(cq, &wcs);

	if (time_ns)
		*time_ns = wcs.next == array ? 0 : cq->taken_ns;
	drv_flush_into(cq, &wcs);
	drv_cq_update_backlog(cq);
	lock_release(&cq->lock);
	if (cq->device->strict)
		poison_undefined_fields(array, wcs.next);
	if (drv_needs_service(cq->device))
		drv_service(cq->device);
	return state == HW_ENTRY_OVERFLOWED && wcs.next == array ? -EOVERFLOW
	                                                         : (int)(wcs.next - array);
}

/*
 * The fast path, for a CQE that completes the oldest WR of an RC queue, and no other: a signaled
 * send, or the receive of a plain SEND. For anything else it changes nothing and returns false.
 */
static ALWAYS_INLINE bool take_usual_cqe(struct drv_cq *cq, struct ibv_wc *wc)
{
	uint32_t head = load_relaxed(&cq->head);
	uint32_t count = load_relaxed(&cq->count);
	const struct hw_cqe *cqe = &load_relaxed(&cq->entries)[head & (count - 1)];
	/* This leaves only the queue's id if the entry is new. */
	uint32_t id = load_acquire(&cqe->queue_and_owner) ^ hw_owner_stamp(head, count);
	struct drv_qp *qp = *drv_cq_known_qp(cq, id);

	if (unlikely(!qp || qp->qpn != (id & ~HW_CQE_IS_SQ) || qp->type != IBV_QPT_RC))
		return false;

	bool is_send = id & HW_CQE_IS_SQ;
	struct drv_queue *queue = is_send ? &qp->sends : &qp->receives;
	const struct shadow_entry *oldest = drv_queue_oldest(queue);

	if (unlikely(!oldest || queue->cq != cq || queue->is_observed || (!is_send && qp->srq) ||
	             oldest->flags != SHADOW_SIGNALED || cqe->body.completions != 1 ||
	             cqe->body.type != (is_send ? HW_CQE_PROGRESS : HW_CQE_SEND) ||
	             oldest->mark != (is_send ? cqe->body.psn : cqe->body.wqe)))
		return false;
	*wc = (struct ibv_wc){ .wr_id = oldest->wr_id,
		               .opcode = oldest->opcode,
		               .byte_len = is_send ? oldest->length : cqe->body.length,
		               .qp_num = qp->qpn };
	drv_cq_advance(cq, head + 1);
	drv_cq_count_polled(cq, 1);
	drv_retire_oldest(queue, OUTCOME_COMPLETED);
	return true;
}

static ALWAYS_INLINE int take_completions(struct drv_cq *cq, int budget, struct ibv_wc *wcs,
                                          uint64_t *time_ns)
{
	int count = 0;

	drv_note_nonempty_poll(cq);
	lock_acquire(&cq->lock);
	if (likely(!time_ns && !load_relaxed(&cq->has_backlog) && !cq->device->strict))
		while (count < budget && take_usual_cqe(cq, &wcs[count]))
			count++;
	if (unlikely(count == 0 || (count < budget && drv_cq_may_have_completions(cq))))
		return poll_in_full(cq, budget, wcs, count, time_ns);
	lock_release(&cq->lock);
	return count;
}

/*
 * Runs the device only if the CQ is empty. While the program is behind, more packets would only use
 * up its receives.
 */
static ALWAYS_INLINE int poll_into(struct drv_cq *cq, int budget, struct ibv_wc *wcs,
                                   uint64_t *time_ns)
{
	if (unlikely(load_relaxed(&cq->is_unusable)))
		return -EOVERFLOW;
	if (!drv_cq_may_have_completions(cq)) {
		cq->device->hw->poll(cq->device->hw, cq->engine);
		if (drv_needs_service(cq->device))
			drv_service(cq->device);
		if (!drv_cq_may_have_completions(cq)) {
			drv_note_empty_poll(cq);
			return 0;
		}
	}
	return take_completions(cq, budget, wcs, time_ns);
}

ALWAYS_INLINE bool drv_cq_poll_is_idle(struct drv_cq *cq)
{
	return hw_poll_is_idle(cq->idle) && !drv_cq_may_have_completions(cq) &&
	       drv_try_note_empty_poll(cq);
}

ALWAYS_INLINE int drv_cq_poll(struct drv_cq *cq, int budget, struct ibv_wc *wcs)
{
	return poll_into(cq, budget, wcs, NULL);
}

int drv_cq_poll_timed(struct drv_cq *cq, struct ibv_wc *wc, uint64_t *time_ns)
{
	return poll_into(cq, 1, wc, time_ns);
}
