/*
 * Work that cannot be done where the need for it is found, as under a CQ's lock. It runs on the way
 * out of a verb, or on the progress thread. A queued item holds a reference on its owner.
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
 * For an owner that has left its table. Drops the item if it has not started, and waits for all the
 * owner's references and then for the item to return. Both may be freed after this.
 */
void drv_work_finish(struct drv_device *device, struct drv_work *work);
