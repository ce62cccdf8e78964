/* Accounts for device memory, and checks the program's copies. See device_memory.h. */
#include "driver/device_memory.h"

#include <errno.h>
#include <inttypes.h>

#include "diag/explain.h"
#include "hw/limits.h"

static size_t reserved_bytes(const struct drv_dm *dm)
{
	return align_up((uint32_t)dm->length, HW_DM_BLOCK);
}

int drv_dm_create(struct drv_device *device, struct drv_dm *dm, size_t length)
{
	size_t used = device->dm_bytes;

	if (device->failed)
		return EIO;
	if (length == 0 || length > HW_MAX_DM_BYTES)
		return REFUSAL(EINVAL, "length is %zu, and must be 1 to %d", length,
		               HW_MAX_DM_BYTES);
	*dm = (struct drv_dm){ .device = device, .length = length };
	do {
		if (reserved_bytes(dm) > HW_MAX_DM_BYTES - used)
			return REFUSAL(ENOMEM, "only %zu bytes of device memory are free",
			               HW_MAX_DM_BYTES - used);
	} while (
		!atomic_compare_exchange_weak(&device->dm_bytes, &used, used + reserved_bytes(dm)));
	return 0;
}

int drv_dm_destroy(struct drv_dm *dm)
{
	if (dm->users)
		return EBUSY;
	dm->device->dm_bytes -= reserved_bytes(dm);
	return 0;
}

static int check_copy(const struct drv_dm *dm, uint64_t offset, size_t length)
{
	if (!drv_dm_covers(dm, offset, length))
		return REFUSAL(EFAULT, "the range is not inside the %zu bytes of device memory",
		               dm->length);
	if ((offset | length) % HW_DM_WORD)
		return REFUSAL(EINVAL,
		               "dm_offset is %" PRIu64
		               " and length is %zu, and both must be multiples of %d",
		               offset, length, HW_DM_WORD);
	return 0;
}

int drv_dm_write(struct drv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	int error = check_copy(dm, offset, length);

	if (!error && length)
		memcpy(dm->bytes + offset, from, length);
	return error;
}

int drv_dm_read(const struct drv_dm *dm, uint64_t offset, void *to, size_t length)
{
	int error = check_copy(dm, offset, length);

	if (!error && length)
		memcpy(to, dm->bytes + offset, length);
	return error;
}
