/*
 * Retiring a WR. Every WR that is not discarded leaves its shadow queue (see queue.h) here, under
 * its CQ's lock.
 */
#pragma once

#include <assert.h>

#include "driver/explain.h"
#include "driver/status.h"

/* The caller's array, as poll fills it. */
struct wc_array {
	struct ibv_wc *next;
	struct ibv_wc *end;
};

static inline bool wc_array_is_full(const struct wc_array *wcs)
{
	return wcs->next == wcs->end;
}

/* Appends a WC to an array that has room. The caller adds the fields that come from the CQE. */
static inline struct ibv_wc *wc_array_add(struct wc_array *wcs, struct drv_qp *qp, uint64_t wr_id,
                                          uint8_t opcode, uint16_t vendor_error)
{
	struct ibv_wc *wc = wcs->next++;

	memset(wc, 0, sizeof(*wc));
	wc->wr_id = wr_id;
	wc->qp_num = qp->qpn;
	wc->opcode = opcode;
	if (unlikely(vendor_error)) {
		wc->vendor_err = vendor_error;
		wc->status = drv_status_on(&qp->device->spec->adapter, vendor_error, opcode);
		drv_explain_completion(qp, wc);
	}
	return wc;
}

static inline enum wr_outcome drv_outcome_of(uint16_t vendor_error, bool has_wc)
{
	if (likely(!vendor_error))
		return has_wc ? OUTCOME_COMPLETED : OUTCOME_SILENT;
	return drv_status_of(vendor_error, 0) == IBV_WC_WR_FLUSH_ERR ? OUTCOME_FLUSHED
	                                                             : OUTCOME_FAILED;
}

/* Counts the oldest WR's outcome, and frees its entry. */
static inline void drv_retire_oldest(struct drv_queue *queue, enum wr_outcome outcome)
{
	uint64_t consumer = load_relaxed(&queue->consumer);

	assert(lock_is_held(&queue->cq->lock));
	assert(consumer != load_relaxed(&queue->producer));
	queue->oldest_psn = psn_add(drv_queue_at(queue, consumer)->mark, 1);
	drv_count_outcome(queue, outcome, 1);
	store_release(&queue->consumer, consumer + 1);
}

/*
 * Retires the oldest WR. Returns its WC, or NULL if the WR succeeded and was not signaled. A WR
 * that fails gets a WC even if it was not signaled (IBA 10.7.3.1).
 */
static inline struct ibv_wc *drv_retire(struct drv_queue *queue, uint16_t vendor_error,
                                        struct wc_array *wcs)
{
	uint64_t consumer = load_relaxed(&queue->consumer);
	const struct shadow_entry *entry = drv_queue_at(queue, consumer);
	struct ibv_wc *wc = NULL;

	if (vendor_error || (entry->flags & SHADOW_SIGNALED)) {
		wc = wc_array_add(wcs, queue->qp, entry->wr_id, entry->opcode, vendor_error);
		wc->byte_len = vendor_error ? 0 : entry->length;
	}
	if (unlikely(queue->is_observed))
		drv_observe_retire(queue, drv_outcome_of(vendor_error, wc), wc);
	drv_retire_oldest(queue, drv_outcome_of(vendor_error, wc));
	return wc;
}
