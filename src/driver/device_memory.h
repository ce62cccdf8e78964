/* Device memory. The program copies to and from it, and WRs reach it through zero-based regions. */
#pragma once

#include "driver/device.h"

struct drv_dm {
	struct drv_device *device;
	uint8_t *bytes; /* the creator sets it, and owns the memory */
	size_t length;
	atomic_uint users; /* regions */
};

/* Reserves that much of the device's memory. */
int drv_dm_create(struct drv_device *device, struct drv_dm *dm, size_t length);
int drv_dm_destroy(struct drv_dm *dm); /* EBUSY */

/* These fail with EFAULT outside the allocation, and with EINVAL unless they move whole words. */
int drv_dm_write(struct drv_dm *dm, uint64_t offset, const void *from, size_t length);
int drv_dm_read(const struct drv_dm *dm, uint64_t offset, void *to, size_t length);

static inline bool drv_dm_covers(const struct drv_dm *dm, uint64_t offset, size_t length)
{
	return offset <= dm->length && length <= dm->length - offset;
}
