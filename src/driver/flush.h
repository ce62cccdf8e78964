/*
 * The software flush. The device completes nothing for a queue in error, so poll makes those WCs
 * from the shadow queue, and they take no room in the CQ. A queue stays in error until RESET, but
 * is on its CQ's list only while it has WRs, so poll costs nothing for QPs that are healthy or
 * empty.
 */
#pragma once

#include "driver/retire.h"

/*
 * The device has stopped touching this queue's memory. Returns whether there is anything to flush;
 * if so, the caller notifies the CQ once it holds no lock.
 */
bool drv_flush_start(struct drv_queue *queue);

/* The same, from under the CQ's lock. A post may race with it, so drv_flush_start() must follow. */
void drv_flush_start_locked(struct drv_queue *queue);

/* After a post to a queue that is flushing. No lock is held. */
void drv_flush_posted(struct drv_queue *queue);

/* With the CQ's lock held, and its CQEs all taken: sends, then receives, as far as there is room.
 */
void drv_flush_into(struct drv_cq *cq, struct wc_array *wcs);
