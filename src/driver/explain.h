/* The driver's diagnostic messages for failed WRs, and the counters that show a stuck poll loop. */
#pragma once

#include "diag/explain.h"
#include "driver/qp.h"

/* Explains a WC with an error status. The caller holds the CQ's lock. */
__attribute__((cold)) void drv_explain_completion(struct drv_qp *qp, const struct ibv_wc *wc);
/* Names one WR and its status, and needs no QP. */
void drv_explain_failed_wr(const struct ibv_wc *wc);

/* Returns whether the value is in range. If not, records the reason for the caller's EINVAL. */
bool drv_is_in_range(const char *name, uint32_t value, uint32_t lowest, uint32_t highest);

/* These record why a post is refused: the first for ENOMEM, and the second for EINVAL. */
__attribute__((cold)) void drv_explain_full_queue(const struct drv_queue *queue);
__attribute__((cold)) void drv_explain_closed_queue(const struct drv_queue *queue);

__attribute__((cold)) void drv_stamp_empty_poll(struct cq_counters *counters, uint64_t count);

static inline void drv_note_empty_poll(struct drv_cq *cq)
{
	if (unlikely(!cq->counters))
		return;

	uint64_t count = load_relaxed(&cq->counters->empty_polls) + 1;

	if (unlikely(count % EMPTY_POLLS_PER_STAMP == 0))
		drv_stamp_empty_poll(cq->counters, count);
	store_relaxed(&cq->counters->empty_polls, count);
}

/*
 * Like drv_note_empty_poll(), but makes no function call. If a time stamp is due, it does nothing
 * and returns false.
 */
static inline bool drv_try_note_empty_poll(struct drv_cq *cq)
{
	uint64_t count = cq->counters ? load_relaxed(&cq->counters->empty_polls) + 1 : 0;

	if (unlikely(count % EMPTY_POLLS_PER_STAMP == 0))
		return false;
	store_relaxed(&cq->counters->empty_polls, count);
	return true;
}

static inline void drv_note_nonempty_poll(struct drv_cq *cq)
{
	if (likely(cq->counters))
		store_relaxed(&cq->counters->empty_polls, 0);
}
