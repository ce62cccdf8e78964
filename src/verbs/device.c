/* The list of devices. */
#include <endian.h>
#include <stdio.h>
#include <stdlib.h>

#include "diag/misuse.h"
#include "runtime/rules.h"
#include "verbs/entry.h"

/* Never freed: a context may use its device after ibv_free_device_list(). */
static struct sn_device devices[MAX_DEVICES];

static void describe_devices(void)
{
	const struct settings *settings = settings_of_process();

	for (unsigned i = 0; i < settings->device_count; i++) {
		struct ibv_device *ibv = &devices[i].ibv;
		const char *name = settings->devices[i].name;

		devices[i].spec = &settings->devices[i];
		ibv->node_type = IBV_NODE_CA;
		ibv->transport_type = IBV_TRANSPORT_IB;
		(void)snprintf(ibv->name, sizeof(ibv->name), "%s", name);
		(void)snprintf(ibv->dev_name, sizeof(ibv->dev_name), "uverbs%u", i);
		(void)snprintf(ibv->dev_path, sizeof(ibv->dev_path),
		               "/sys/class/infiniband_verbs/uverbs%u", i);
		(void)snprintf(ibv->ibdev_path, sizeof(ibv->ibdev_path), "/sys/class/infiniband/%s",
		               name);
	}
}

struct ibv_device *verbs_device_of(const struct device_spec *spec)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, describe_devices);
	return &devices[spec->index].ibv;
}

EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	const struct settings *settings = settings_of_process();
	int count = 0;

	if (num_devices)
		*num_devices = 0;
	if (!settings)
		return null_with_errno(EINVAL);
	if (verb_precheck_no_context(VERB_GET_DEVICE_LIST, NULL))
		return NULL;

	struct ibv_device **list = calloc(settings->device_count + 1, sizeof(struct ibv_device *));

	if (!list)
		return null_with_errno(ENOMEM);
	for (unsigned i = 0; i < settings->device_count; i++)
		if (!process_device_is_removed(&settings->devices[i]))
			list[count++] = verbs_device_of(&settings->devices[i]);
	if (num_devices)
		*num_devices = count;
	return list;
}

EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	misuse_crash_if_null(list, __func__);
	free(list);
}

EXPORT const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

EXPORT __be64 ibv_get_device_guid(struct ibv_device *device)
{
	return htobe64(container_of(device, struct sn_device, ibv)->spec->guid);
}

/* Our devices have no kernel index. Given one, a program would ask the kernel about the device. */
EXPORT int ibv_get_device_index(struct ibv_device *device)
{
	return -1;
}
