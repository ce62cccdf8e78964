/*
 * Allocates and frees a work queue's ring and its shadow queue, the driver's record of posted WRs.
 */
#include "driver/queue.h"

#include <errno.h>
#include <stdlib.h>

#include "diag/timeline.h"
#include "driver/qp.h"
#include "util/lock.h"

int drv_ring_init(struct drv_ring *ring, const struct drv_allocator *allocator, uint32_t wqes,
                  uint32_t wqe_bytes)
{
	uint32_t bytes = max_u32(round_up_pow2(wqes * wqe_bytes), HW_MIN_RING_BYTES);

	*ring = (struct drv_ring){ .memory.bytes = bytes };
	ring->memory.base = drv_buffer_alloc(&ring->buffer, allocator, bytes, DRV_FOR_WORK_QUEUE);
	return ring->memory.base ? 0 : ENOMEM;
}

int drv_queue_init(struct drv_queue *queue, struct drv_qp *qp, struct drv_cq *cq, uint32_t wrs)
{
	queue->qp = qp;
	queue->cq = cq;
	queue->mask = round_up_pow2(wrs) - 1;
	queue->depth = drv_granted_size(qp->device, LIMIT_QP_WR, wrs, wrs ? queue->mask + 1 : 0);
	queue->entries = malloc((queue->mask + 1) * sizeof(*queue->entries));
	queue->check = check_queue_of_qp(qp);
	queue->is_observed = queue->check || (timeline_is_on() && !qp->is_gsi);
	ranked_lock_init(&queue->post_lock, RANK_POST);
	list_init(&queue->flush_link);
	return queue->entries ? 0 : ENOMEM;
}

void drv_queue_destroy(struct drv_queue *queue)
{
	check_queue_destroy(queue->check);
	free(queue->entries);
	drv_buffer_free(&queue->ring.buffer);
}

void drv_queue_set_open(struct drv_queue *queue, bool is_open)
{
	lock_acquire(&queue->post_lock);
	queue->is_open = is_open;
	lock_release(&queue->post_lock);
}
