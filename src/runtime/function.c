/* Joins a device model to its driver. See function.h. */
#include "runtime/function.h"

#include <errno.h>
#include <stdlib.h>

#include "nic/nic.h"

int function_create(const struct device_spec *spec, struct link *link, struct faults *faults,
                    struct drv_device **device)
{
	struct hw_device *hw = nic_create(spec, link, faults);

	if (!hw)
		return ENOMEM;
	*device = calloc(1, sizeof(**device));

	int error = *device ? drv_device_init(*device, hw, spec, faults) : ENOMEM;

	if (error) {
		free(*device);
		nic_destroy(hw);
	}
	return error;
}

int function_add_engine(struct drv_device *device, struct link *link)
{
	return nic_add_engine(device->hw, link);
}

void function_destroy(struct drv_device *device)
{
	nic_destroy(device->hw);
	drv_device_destroy(device);
	free(device);
}

void function_quiesce(struct drv_device *device)
{
	nic_quiesce(device->hw);
}

bool function_pause(struct drv_device *device)
{
	return nic_pause(device->hw);
}

void function_resume(struct drv_device *device, bool is_in_child)
{
	nic_resume(device->hw, is_in_child);
}
