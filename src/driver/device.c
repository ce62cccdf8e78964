/* Sets up and tears down the driver of one device, and keeps its list of clients. */
#include "driver/device.h"

#include <errno.h>
#include <stdlib.h>

#include "driver/events.h"
#include "util/lock.h"

int drv_device_init(struct drv_device *device, struct hw_device *hw, const struct device_spec *spec,
                    struct faults *faults)
{
	device->hw = hw;
	device->spec = spec;
	device->faults = faults;
	device->strict = faults->options.strict;
	ranked_lock_init(&device->service_lock, RANK_SERVICE);
	ranked_lock_init(&device->list_lock, RANK_DEVICE_LISTS);
	ranked_lock_init(&device->table_lock, RANK_TABLE_OR_SRQ);
	list_init(&device->qps);
	list_init(&device->cqs);
	list_init(&device->clients);
	list_init(&device->work);

	int error = drv_events_start(device);

	if (error)
		drv_device_destroy(device);
	return error;
}

void drv_device_destroy(struct drv_device *device)
{
	for (size_t i = 0; i < HW_EQ_COUNT; i++)
		free(device->eqs[i].entries);
	for (size_t i = 0; i < DRV_TABLE_COUNT; i++)
		id_table_destroy(&device->tables[i], NULL);
	id_pool_destroy(&device->pd_ids);
}

int drv_client_add(struct drv_device *device, struct drv_client *client)
{
	list_init(&client->link);
	lock_acquire(&device->list_lock);

	bool failed = device->failed;

	if (!failed)
		list_append(&device->clients, &client->link);
	lock_release(&device->list_lock);
	return failed ? EIO : 0;
}

void drv_client_remove(struct drv_device *device, struct drv_client *client)
{
	lock_acquire(&device->list_lock);
	list_remove(&client->link);
	lock_release(&device->list_lock);
}

void drv_query_port(struct drv_device *device, struct hw_port_status *status)
{
	*status = (struct hw_port_status){ .ports_down = UINT8_MAX };
	memcpy(status->gids, device->spec->gids, sizeof(status->gids));
	(void)drv_command(device,
	                  &(struct hw_command){ .opcode = HW_QUERY_PORT, .port_status = status });
}
