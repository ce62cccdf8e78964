/* Queues, runs and cancels deferred work items. See work.h. */
#include "driver/work.h"

#include <assert.h>

#include "driver/device.h"
#include "util/lock.h"

void drv_work_init(struct drv_work *work, struct drv_object *owner,
                   void (*run)(struct drv_work *work))
{
	*work = (struct drv_work){ .owner = owner, .run = run };
	list_init(&work->link);
}

void drv_work_queue(struct drv_device *device, struct drv_work *work)
{
	lock_acquire(&device->table_lock);
	if (work->owner->listed && list_is_empty(&work->link)) {
		work->owner->references++;
		list_append(&device->work, &work->link);
		device->has_work = true;
	}
	lock_release(&device->table_lock);
}

void drv_work_run_all(struct drv_device *device)
{
	assert(lock_is_held(&device->service_lock));
	if (!device->has_work)
		return;
	lock_acquire(&device->table_lock);
	while (!list_is_empty(&device->work)) {
		struct drv_work *work =
			container_of(list_pop(&device->work), struct drv_work, link);

		work->running = true;
		lock_release(&device->table_lock);
		work->run(work);
		lock_acquire(&device->table_lock);
		work->running = false;
		condition_broadcast(&device->released);
	}
	device->has_work = false;
	lock_release(&device->table_lock);
}

void drv_work_finish(struct drv_device *device, struct drv_work *work)
{
	lock_acquire(&device->table_lock);
	if (!list_is_empty(&work->link)) {
		list_remove(&work->link);
		work->owner->references--;
	}
	while (work->owner->references || work->running)
		lock_wait(&device->released, &device->table_lock);
	lock_release(&device->table_lock);
}
