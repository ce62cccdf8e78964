/*
 * Finds a QP, CQ or SRQ by its number, and counts references so that it is not freed while in use.
 */
#pragma once

#include "util/id_table.h"

struct drv_device;

enum drv_table {
	DRV_QPS, /* by QP number, without its subtype bits */
	DRV_CQS,
	DRV_SRQS,
	DRV_TABLE_COUNT,
};

/* Part of every QP, CQ and SRQ. The table lock guards it. */
struct drv_object {
	uint32_t references; /* the table holds one */
	bool listed;         /* in the table; otherwise no new reference can be taken */
};

/* The object must be complete, since an event may find it at once. */
int drv_table_insert(struct drv_device *device, enum drv_table table, uint32_t id,
                     struct drv_object *object);

/* Nobody can find the object from now on. Drops the table's reference. */
void drv_table_remove(struct drv_device *device, enum drv_table table, uint32_t id);

/* Returns the object with a reference, or NULL. */
struct drv_object *drv_table_get(struct drv_device *device, enum drv_table table, uint32_t id);

/* The object must still be in the table. */
void drv_object_get(struct drv_device *device, struct drv_object *object);
void drv_object_put(struct drv_device *device, struct drv_object *object);
void drv_object_wait_unused(struct drv_device *device, struct drv_object *object);
