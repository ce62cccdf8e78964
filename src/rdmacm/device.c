/*
 * Opens and closes rdma_cm's devices, and tells their ids when one is removed.
 *
 * A device is gone once it has died or been removed. If it comes back, it gets a new struct
 * rcm_device, which is the old one's successor.
 */
#include "rdmacm/device.h"

#include <stdlib.h>

#include "diag/misuse.h"
#include "diag/stats.h"
#include "fault/points.h"
#include "fault/words.h"
#include "rdmacm/event.h"
#include "rdmacm/resolution_faults.h"
#include "runtime/process.h"
#include "runtime/rules.h"
#include "util/random.h"
#include "verbs/entry.h"

static struct rcm_device *device_of(struct list *node)
{
	return container_of(node, struct rcm_device, link);
}

static struct drv_device *driver_of(const struct rcm_device *device)
{
	return context_of(device->verbs)->device;
}

static bool has_failed(const struct rcm_device *device)
{
	return driver_of(device)->failed || driver_of(device)->is_leaving;
}

static void on_wakeup(struct cm *cm)
{
	rcm_wake();
}

static void on_malformed(struct cm *cm)
{
	stats_record_event(((struct rcm_device *)cm->owner)->spec, EVENT_MALFORMED_MAD, GSI_QPN);
}

static void on_address_change(struct cm *cm)
{
	struct rcm_device *device = cm->owner;

	/* Linux raises this event only when a bond fails over. */
	if (driver_of(device)->strict)
		return;
	list_for_each(node, &device->ids)
		rcm_raise(id_in_list(node), RDMA_CM_EVENT_ADDR_CHANGE, 0);
}

static void announce_removal(struct rcm_device *device)
{
	if (device->is_removed)
		return;
	device->is_removed = true;
	list_for_each(node, &device->ids) {
		struct rcm_id *id = id_in_list(node);

		rcm_id_stop(id);
		rcm_raise(id, RDMA_CM_EVENT_DEVICE_REMOVAL, 0);
	}
}

/*
 * Called as a removal starts, before the verbs contexts hear of it. Linux notifies ids and contexts
 * in no fixed order, so --strict notifies the ids now in half of the cases.
 */
static void on_device_release(struct cm *cm)
{
	struct rcm_device *device = cm->owner;
	const struct fault_options *options = &driver_of(device)->faults->options;
	uint64_t random_state = options->seed ? options->seed : random_next(&rcm.random);

	if (options->strict && random_below(&random_state, 2))
		announce_removal(device);
}

static void on_device_gone(struct cm *cm)
{
	struct rcm_device *device = cm->owner;

	device->is_gone = rcm.needs_device_update = true;
	list_for_each(node, &rcm.wildcard_listeners)
		rcm_id_unlisten(id_in_list(node), device->spec);
	list_for_each(node, &device->ids)
		rcm_id_unlisten(id_in_list(node), device->spec);
	if (driver_of(device)->is_leaving)
		announce_removal(device);
}

static int open_manager(struct rcm_device *device)
{
	static const struct cm_hooks hooks = {
		.on_wakeup = on_wakeup,
		.backlog_has_room = rcm_backlog_has_room,
		.on_request = rcm_on_request,
		.on_event = rcm_on_event,
		.on_malformed = on_malformed,
		.on_address_change = on_address_change,
		.on_device_release = on_device_release,
		.on_device_gone = on_device_gone,
	};
	struct cm *cm = calloc(1, sizeof(*cm));
	int error = cm ? cm_open(cm, driver_of(device), &hooks, &rcm.serial) : ENOMEM;

	if (error) {
		free(cm);
		return error;
	}
	cm->owner = device;
	device->cm = cm;
	return 0;
}

static int open_context(const struct device_spec *spec, struct rcm_device **opened)
{
	struct rcm_device *device = calloc(1, sizeof(*device));
	int error;

	if (!device)
		return ENOMEM;
	device->spec = spec;
	device->verbs = ibv_open_device(verbs_device_of(spec));
	device->pd = device->verbs ? ibv_alloc_pd(device->verbs) : NULL;
	if (!device->pd) {
		error = errno;
		if (device->verbs)
			ibv_close_device(device->verbs);
		free(device);
		return error ? error : ENODEV;
	}
	/* The context and the PD are ours, so they must not be reported as the program's leaks. */
	object_counts_remove(&context_of(device->verbs)->counted);
	object_counts_remove(&pd_of(device->pd)->object.counted);
	list_init(&device->ids);
	list_init(&device->link);
	list_append(&rcm.devices, &device->link);
	*opened = device;
	return 0;
}

static int find_or_open(const struct device_spec *spec, struct rcm_device **device)
{
	list_for_each(node, &rcm.devices) {
		*device = device_of(node);
		if ((*device)->spec == spec && !has_failed(*device))
			return 0;
	}
	return open_context(spec, device);
}

int rcm_device_open(const struct device_spec *spec, struct rcm_device **device)
{
	int error = find_or_open(spec, device);

	return error || (*device)->cm ? error : open_manager(*device);
}

static bool has_successor(struct rcm_device *device)
{
	for (struct list *node = device->link.next; node != &rcm.devices; node = node->next)
		if (device_of(node)->spec == device->spec)
			return true;
	return false;
}

/*
 * Raises DEVICE_REMOVAL once the device is removed, or is no longer dead. Hardware recovers by
 * removing the dead device and adding a new one, so recovery is a removal too.
 */
static void announce_removal_if_due(struct rcm_device *device)
{
	struct fault_conditions now = faults_conditions(driver_of(device)->faults, device->spec);

	if (now.removed || !now.dead)
		announce_removal(device);
}

/* Whether the device's connection manager must stay open. */
static bool needs_manager(const struct rcm_device *device)
{
	if (device->is_gone)
		return !device->is_removed && !list_is_empty(&device->ids);
	return rcm.channel_count || device->cm->awaiting_drep_count;
}

static void update_device(struct rcm_device *device)
{
	if (device->is_gone)
		announce_removal_if_due(device);
	if (device->cm && !needs_manager(device)) {
		cm_close(device->cm);
		free(device->cm);
		device->cm = NULL;
	}
	/*
	 * Keep the context while the program has objects in it, or until a newer one replaces it.
	 */
	if (device->cm || device->references || !has_successor(device) ||
	    !context_has_only(context_of(device->verbs), &pd_of(device->pd)->object) ||
	    ibv_close_device(device->verbs))
		return;
	list_remove(&device->link);
	free(device);
}

void rcm_devices_update(void)
{
	rcm.needs_device_update = rcm.lacks_a_device = false;
	list_for_each(node, &rcm.wildcard_listeners)
		(void)rcm_id_listen_everywhere(id_in_list(node));
	list_for_each_safe(node, &rcm.devices)
		update_device(device_of(node));
}

uint64_t rcm_devices_run(uint64_t now_ns)
{
	uint64_t due_ns = TIME_NEVER;
	bool is_any_missing = rcm.lacks_a_device;

	list_for_each(node, &rcm.devices) {
		struct rcm_device *device = device_of(node);

		if (device->cm) {
			due_ns = min_u64(due_ns, cm_run(device->cm, now_ns));
			rcm_report_neighbor_updates(device);
			rcm.needs_device_update |= !needs_manager(device);
		}
		is_any_missing |= device->is_gone;
	}
	/*
	 * Wake when the next fault rule ends, since that may bring a device back. A working device
	 * would keep that timer itself.
	 */
	return is_any_missing ? min_u64(due_ns, faults_next_due_ns(process_faults())) : due_ns;
}

EXPORT struct ibv_context **rdma_get_devices(int *num_devices)
{
	const struct settings *settings = settings_of_process();
	int count = 0;

	if (num_devices)
		*num_devices = 0;
	rcm_lock();
	rcm.librdmacm_would_know_devices = true;
	rcm_unlock();
	if (verb_precheck_no_context(VERB_RDMA_GET_DEVICES, NULL))
		return NULL;

	struct ibv_context **list =
		calloc(settings->device_count + 1, sizeof(struct ibv_context *));

	if (!list)
		return null_with_errno(ENOMEM);
	rcm_lock();
	for (unsigned i = 0; i < settings->device_count; i++) {
		struct rcm_device *device;

		if (find_or_open(&settings->devices[i], &device) == 0) {
			device->references++;
			list[count++] = device->verbs;
		}
	}
	rcm_devices_update();
	rcm_unlock();
	if (num_devices)
		*num_devices = count;
	return list;
}

EXPORT void rdma_free_devices(struct ibv_context **list)
{
	/* librdmacm walks the list once for each device that it knows, and so crashes on NULL. */
	if (rcm.librdmacm_would_know_devices)
		misuse_crash_if_null(list, __func__);
	rcm_lock();
	for (struct ibv_context **verbs = list; verbs && *verbs; verbs++)
		list_for_each(node, &rcm.devices)
			device_of(node)->references -= device_of(node)->verbs == *verbs;
	rcm_unlock();
	free(list);
}
