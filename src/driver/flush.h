/*
 * The software flush. The device completes nothing for a queue in error, so poll builds the flush
 * completions from the shadow queue (its record of posted WRs; see queue.h), and they take no room
 * in the CQ.
 *
 * A queue stays in error until RESET, but it is on its CQ's flush list only while it has WRs.
 * Healthy and empty QPs therefore add nothing to the cost of a poll.
 */
#pragma once

#include "driver/retire.h"

/*
 * Starts flushing a queue whose memory the device no longer touches. Returns whether the queue has
 * WRs; if so, the caller notifies the CQ after releasing its locks.
 */
bool drv_flush_start(struct drv_queue *queue);

/*
 * Starts the flush for a caller that holds the CQ's lock. A post may race with this, so
 * drv_flush_start() must follow.
 */
void drv_flush_start_locked(struct drv_queue *queue);

/* After a post to a queue that is flushing. Releases the post lock, the only driver lock held. */
void drv_flush_posted_and_unlock(struct drv_queue *queue);

/*
 * Flushes sends and then receives, until the array is full. The caller holds the CQ's lock and has
 * taken all its CQEs.
 */
void drv_flush_into(struct drv_cq *cq, struct wc_array *wcs);
