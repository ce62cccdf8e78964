/* The tables of QPs, CQs and SRQs, and their reference counts. See table.h. */
#include "driver/table.h"

#include <assert.h>

#include "driver/device.h"
#include "util/lock.h"

int drv_table_insert(struct drv_device *device, enum drv_table table, uint32_t id,
                     struct drv_object *object)
{
	*object = (struct drv_object){ .references = 1, .listed = true };
	lock_acquire(&device->table_lock);

	int error = id_table_insert(&device->tables[table], id, object);

	lock_release(&device->table_lock);
	return error;
}

void drv_table_remove(struct drv_device *device, enum drv_table table, uint32_t id)
{
	lock_acquire(&device->table_lock);

	struct drv_object *object = id_table_find(&device->tables[table], id);

	id_table_remove(&device->tables[table], id);
	object->listed = false;
	object->references--;
	lock_release(&device->table_lock);
}

struct drv_object *drv_table_get(struct drv_device *device, enum drv_table table, uint32_t id)
{
	lock_acquire(&device->table_lock);

	struct drv_object *object = id_table_find(&device->tables[table], id);

	if (object)
		object->references++;
	lock_release(&device->table_lock);
	return object;
}

void drv_object_get(struct drv_device *device, struct drv_object *object)
{
	lock_acquire(&device->table_lock);
	assert(object->listed);
	object->references++;
	lock_release(&device->table_lock);
}

void drv_object_put(struct drv_device *device, struct drv_object *object)
{
	lock_acquire(&device->table_lock);
	assert(object->references > 0);
	if (--object->references == 0)
		condition_broadcast(&device->released);
	lock_release(&device->table_lock);
}

void drv_object_wait_unused(struct drv_device *device, struct drv_object *object)
{
	lock_acquire(&device->table_lock);
	while (object->references)
		lock_wait(&device->released, &device->table_lock);
	lock_release(&device->table_lock);
}
