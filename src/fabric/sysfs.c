/*
 * Builds the files that Linux would show for our devices in /sys and /dev, as a real tree in the
 * fabric folder. preload/redirect.c sends the program's paths there. A tree never changes, so each
 * set of faults gets a tree of its own.
 */
#include "fabric/sysfs.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "fabric/host_faults.h"
#include "fabric/sysfs_counters.h"
#include "fabric/sysfs_pci.h"
#include "ib/lid.h"
#include "os/log.h"
#include "util/base.h"
#include "util/clock.h"

/* Part of a tree's name. Raise it with any change to the files, since old trees stay around. */
enum {
	SYSFS_LAYOUT = 6
};

/* A bit for each device that a fault has changed. */
struct faulty_devices {
	const struct settings *settings;
	unsigned ports_down;
	unsigned gids_changed;
	unsigned gids_missing;
	unsigned removed;
	unsigned gids_reindexed; /* in this process; the others are faults of the whole host */
};

/* Writes up to 16 bytes in groups of two, as 0123:4567:89ab:cdef. */
static void write_hex_file(struct sysfs_builder *builder, const char *name, const void *bytes,
                           size_t count)
{
	const uint8_t *byte = bytes;
	char line[48];
	size_t length = 0;

	for (size_t i = 0; i < count; i += 2)
		length += (size_t)snprintf(line + length, sizeof(line) - length, "%s%02x%02x",
		                           i ? ":" : "", byte[i], byte[i + 1]);
	sysfs_put(builder, name, "%s", line);
}

static void write_link_layer(struct sysfs_builder *builder, const struct device_spec *device)
{
	bool is_infiniband = device->is_infiniband;
	unsigned lid = is_infiniband ? lid_of_port(device->gids) : 0;

	sysfs_put(builder, "link_layer", "%s", is_infiniband ? "InfiniBand" : "Ethernet");
	sysfs_put(builder, "lid", "0x%x", lid);
	sysfs_put(builder, "sm_lid", "0x%x", lid);
	sysfs_put(builder, "cap_mask", "%s", is_infiniband ? "0x00010000" : "0x04010000");
}

static void add_gids(struct sysfs_builder *builder, const struct device_spec *device, unsigned port,
                     const struct faulty_devices *faulty_devices)
{
	bool has_changed = faulty_devices->gids_changed >> device->index & 1;
	bool is_missing = faulty_devices->gids_missing >> device->index & 1;
	bool has_moved =
		!device->is_infiniband && faulty_devices->gids_reindexed >> device->index & 1;
	char index[12];

	sysfs_enter(builder, "sys/class/infiniband/%s/ports/%u/gids", device->name, port);
	for (unsigned i = 0; i < device->adapter.limits[LIMIT_GID_TABLE]; i++) {
		const struct gid_entry *entry = gid_entry_at(device, port, i, has_moved);
		struct gid gid = { 0 };

		if (entry && !is_missing)
			gid = has_changed ? gid_after_change(device->gids[entry->address])
			                  : device->gids[entry->address];
		(void)snprintf(index, sizeof(index), "%u", i);
		write_hex_file(builder, index, &gid, sizeof(gid));
	}
	for (const struct gid_entry *entry = device->entries;
	     entry < device->entries + device->entry_count; entry++) {
		if (entry->port != port)
			continue;
		(void)snprintf(index, sizeof(index), "%u",
		               gid_entry_index(device, entry, has_moved));
		sysfs_enter(builder, "sys/class/infiniband/%s/ports/%u/gid_attrs/types",
		            device->name, port);
		sysfs_put(builder, index, "%s",
		          device->is_infiniband || entry->is_v1 ? "IB/RoCE v1" : "RoCE v2");
		sysfs_enter(builder, "sys/class/infiniband/%s/ports/%u/gid_attrs/ndevs",
		            device->name, port);
		sysfs_put(builder, index, "%s", device->netdev);
	}
}

static void add_port(struct sysfs_builder *builder, const struct device_spec *device, unsigned port,
                     const struct faulty_devices *faulty_devices)
{
	bool is_down = (faulty_devices->ports_down >> device->index & 1) ||
	               port == device->adapter.down_port;

	sysfs_enter(builder, "sys/class/infiniband/%s/ports/%u", device->name, port);
	sysfs_put(builder, "state", "%s", is_down ? "1: DOWN" : "4: ACTIVE");
	sysfs_put(builder, "phys_state", "%s", is_down ? "3: Disabled" : "5: LinkUp");
	write_link_layer(builder, device);
	sysfs_put(builder, "rate", "100 Gb/sec (4X EDR)");
	sysfs_put(builder, "lid_mask_count", "0");
	sysfs_put(builder, "sm_sl", "0");
	sysfs_enter(builder, "sys/class/infiniband/%s/ports/%u/pkeys", device->name, port);
	sysfs_put(builder, "0", "0xffff");

	add_gids(builder, device, port, faulty_devices);
	sysfs_add_counters(builder, device, port);
}

static void add_device(struct sysfs_builder *builder, const struct device_spec *device,
                       const struct faulty_devices *faulty_devices)
{
	uint64_t guid = htobe64(device->guid);

	sysfs_add_pci_function(builder, device);
	sysfs_enter(builder, "sys/class/infiniband/%s", device->name);
	sysfs_put(builder, "node_type", "1: CA");
	sysfs_put(builder, "node_desc", "shadownic");
	sysfs_put(builder, "board_id", "shadownic");
	sysfs_put(builder, "hca_type", "shadownic");
	sysfs_put(builder, "fw_ver", "%s", SHADOWNIC_VERSION);
	write_hex_file(builder, "node_guid", &guid, sizeof(guid));
	write_hex_file(builder, "sys_image_guid", &guid, sizeof(guid));
	sysfs_enter(builder, "sys/class/infiniband/%s/device/net/%s", device->name, device->netdev);
	sysfs_put(builder, "dev_id", "0x0");
	sysfs_put(builder, "dev_port", "0");
	for (unsigned port = 1; port <= device->adapter.port_count; port++)
		add_port(builder, device, port, faulty_devices);
}

static void add_node(struct sysfs_builder *builder, const struct device_spec *device,
                     unsigned index)
{
	char node[24];

	(void)snprintf(node, sizeof(node), "uverbs%u", index);
	sysfs_enter(builder, "sys/class/infiniband/%s/device/infiniband_verbs/%s", device->name,
	            node);
	sysfs_put(builder, "ibdev", "%s", device->name);
	sysfs_enter(builder, "sys/class/infiniband_verbs/%s", node);
	sysfs_put(builder, "ibdev", "%s", device->name);
	sysfs_put(builder, "abi_version", "1");
	sysfs_link(builder, "device", "../../infiniband/%s/device", device->name);
	sysfs_enter(builder, "dev/infiniband");
	sysfs_link(builder, node, "/dev/null");
}

static int write_tree(const char *root, const struct faulty_devices *faulty_devices)
{
	const struct settings *settings = faulty_devices->settings;
	struct sysfs_builder builder = { .root = root };

	sysfs_enter(&builder, "sys/class/infiniband");
	sysfs_enter(&builder, "sys/bus/pci/devices");
	sysfs_enter(&builder, "dev/infiniband");
	sysfs_enter(&builder, "sys/class/infiniband_verbs");
	sysfs_put(&builder, "abi_version", "6");
	for (unsigned i = 0; i < settings->device_count; i++) {
		if (faulty_devices->removed >> i & 1)
			continue;
		add_device(&builder, &settings->devices[i], faulty_devices);
		add_node(&builder, &settings->devices[i], i);
	}
	return builder.error;
}

/*
 * Builds the tree under a temporary name, and then renames it. If processes race, all use the
 * winner's tree.
 */
static int build(const char *root, const struct faulty_devices *faulty_devices)
{
	char draft[PATH_MAX];
	int error = format_path(draft, "%s.XXXXXX", root);

	if (error)
		return error;
	if (!mkdtemp(draft))
		return errno;
	error = write_tree(draft, faulty_devices);
	if (!error && chmod(draft, 0755) == 0 && rename(draft, root) == 0)
		return 0;
	if (!error && errno != ENOTEMPTY && errno != EEXIST)
		error = errno;
	remove_folder_tree(draft);
	return error;
}

int sysfs_tree(const struct settings *settings, char root[PATH_MAX])
{
	char folder[PATH_MAX];
	int error = fabric_folder(settings->fabric, folder);

	if (error)
		return error;
	error = format_path(root, "%s/sysfs-" SHADOWNIC_VERSION "-%d-%016" PRIx64, folder,
	                    SYSFS_LAYOUT,
	                    text_hash(settings->devices,
	                              settings->device_count * sizeof(settings->devices[0])));
	if (!error && access(root, F_OK) != 0)
		error = build(root, &(struct faulty_devices){ .settings = settings });
	if (error)
		log_line("cannot write the devices' files in %s: %s", folder, strerror(error));
	return error;
}

static void add_faulty_devices(const struct host_fault *fault, void *context)
{
	struct faulty_devices *faulty_devices = context;
	uint64_t now_ns = clock_now_ns();
	unsigned devices = 0;

	for (unsigned i = 0; i < faulty_devices->settings->device_count; i++) {
		if (!fault->device[0] ||
		    strcmp(fault->device, faulty_devices->settings->devices[i].name) == 0)
			devices |= 1U << i;
	}
	if (fault->effect == HOST_DEVICE_FATAL || fault->effect == HOST_PORT_DOWN) {
		faulty_devices->ports_down |= devices;
	} else if (fault->effect == HOST_GID_CHANGE) {
		faulty_devices->gids_changed |= devices;
	} else if (fault->effect == HOST_DEVICE_REMOVE && now_ns < fault->end_ns) {
		faulty_devices->removed |= devices;
	} else if (fault->effect == HOST_DEVICE_REMOVE) {
		faulty_devices->gids_missing |= devices;
		faulty_devices->ports_down |=
			now_ns - fault->end_ns < fault->stage_ns ? devices : 0;
	}
}

static unsigned (*reindexed_devices)(void);

void sysfs_follow_reindexing(unsigned (*hook)(void))
{
	reindexed_devices = hook;
}

void sysfs_tree_now(const struct settings *settings, const char *healthy, char root[PATH_MAX])
{
	struct faulty_devices faulty_devices = {
		.settings = settings, .gids_reindexed = reindexed_devices ? reindexed_devices() : 0
	};

	format_path(root, "%.*s", (int)(strrchr(healthy, '/') - healthy), healthy);
	host_faults_visit(root, add_faulty_devices, &faulty_devices);
	if (!(faulty_devices.ports_down | faulty_devices.gids_changed |
	      faulty_devices.gids_missing | faulty_devices.removed |
	      faulty_devices.gids_reindexed) ||
	    format_path(root, "%s-%x-%x-%x-%x-%x", healthy, faulty_devices.ports_down,
	                faulty_devices.gids_changed, faulty_devices.gids_missing,
	                faulty_devices.removed, faulty_devices.gids_reindexed) ||
	    (access(root, F_OK) != 0 && build(root, &faulty_devices)))
		format_path(root, "%s", healthy);
}
