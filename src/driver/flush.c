/*
 * Completes the WRs of a queue in error from its shadow queue, the driver's record of posted WRs.
 * See flush.h.
 */
#include "driver/flush.h"

#include <assert.h>

#include "driver/xrc.h"

/* Puts the queue on its CQ's flush list if it has WRs, and returns whether it has. */
static bool list_if_busy(struct drv_queue *queue)
{
	struct drv_cq *cq = queue->cq;

	assert(lock_is_held(&cq->lock));
	if (!drv_queue_oldest(queue))
		return false;
	list_append(queue == &queue->qp->sends ? &cq->flushing_sends : &cq->flushing_receives,
	            &queue->flush_link);
	drv_cq_update_backlog(cq);
	return true;
}

void drv_flush_start_locked(struct drv_queue *queue)
{
	store_relaxed(&queue->flushing, true);
	list_if_busy(queue);
}

bool drv_flush_start(struct drv_queue *queue)
{
	/*
	 * A post that is under way finishes before we get the lock, and a later post sees the flag.
	 */
	lock_acquire(&queue->post_lock);
	lock_acquire(&queue->cq->lock);
	store_relaxed(&queue->flushing, true);

	bool busy = list_if_busy(queue);

	lock_release(&queue->cq->lock);
	lock_release(&queue->post_lock);
	return busy;
}

static void flush_posted(struct drv_queue *queue)
{
	if (queue->cq->device->strict && queue->cq->device->failed && !queue->qp->is_gsi)
		return;
	lock_acquire(&queue->cq->lock);

	bool busy = load_relaxed(&queue->flushing) && list_if_busy(queue);

	lock_release(&queue->cq->lock);
	if (busy)
		drv_cq_notify(queue->cq);
}

COLD void drv_flush_posted_and_unlock(struct drv_queue *queue)
{
	struct drv_qp *qp = queue->qp;

	/* Another thread may poll the WR and destroy the QP as soon as the lock is dropped. */
	drv_object_get(qp->device, &qp->object);
	lock_release(&queue->post_lock);
	flush_posted(queue);
	drv_object_put(qp->device, &qp->object);
}

static bool has_wr_to_flush(const struct drv_queue *queue)
{
	const struct shadow_entry *oldest = drv_queue_oldest(queue);

	return oldest && (load_relaxed(&queue->flushing) || (oldest->flags & SHADOW_CANCELLED));
}

static void flush_oldest(struct drv_queue *queue, struct wc_array *wcs)
{
	uint8_t flags = drv_queue_oldest(queue)->flags;
	/*
	 * An unsignaled WR that had already succeeded gets no flush WC, unless an earlier WR got
	 * one.
	 */
	bool succeeded_unsignaled = load_relaxed(&queue->consumer) < queue->succeeded &&
	                            !queue->has_flushed &&
	                            !(flags & (SHADOW_SIGNALED | SHADOW_CANCELLED));

	queue->has_flushed |= !succeeded_unsignaled && !(flags & SHADOW_CANCELLED);
	drv_retire(queue, succeeded_unsignaled ? HW_OK : HW_ERR_SW_FLUSHED, wcs);
}

static void flush_list(struct list *queues, struct wc_array *wcs)
{
	while (!list_is_empty(queues)) {
		struct drv_queue *queue = container_of(queues->next, struct drv_queue, flush_link);

		/*
		 * If the array is full, a partly returned CQE may still have to complete this WR,
		 * so leave the queue listed.
		 */
		if (wc_array_is_full(wcs) && drv_queue_oldest(queue))
			return;
		if (has_wr_to_flush(queue))
			flush_oldest(queue, wcs);
		else
			list_remove(&queue->flush_link);
	}
}

void drv_flush_into(struct drv_cq *cq, struct wc_array *wcs)
{
	assert(lock_is_held(&cq->lock));
	flush_list(&cq->flushing_sends, wcs);
	flush_list(&cq->flushing_receives, wcs);
	drv_xrc_flush_into(cq, wcs);
}
