/*
 * Deferred work, like a Linux work queue. Code that finds a need to block, for example under a CQ's
 * lock, queues an item instead. The item runs as a verb returns, or on the progress thread. A
 * queued item holds a reference on its owner.
 */
#pragma once

#include "driver/table.h"
#include "util/list.h"

/* The table lock guards it. */
struct drv_work {
	struct list link;
	bool running;
	struct drv_object *owner;
	void (*run)(struct drv_work *work); /* ends by dropping the reference */
};

void drv_work_init(struct drv_work *work, struct drv_object *owner,
                   void (*run)(struct drv_work *work));

/* Does nothing if it is queued already, or if its owner is being destroyed. */
void drv_work_queue(struct drv_device *device, struct drv_work *work);

/* For the holder of the service lock. */
void drv_work_run_all(struct drv_device *device);

/*
 * Call this after the owner has left its table. Cancels the item if it has not started, and waits
 * until the owner has no references and the item has returned. Both may then be freed.
 */
void drv_work_finish(struct drv_device *device, struct drv_work *work);
