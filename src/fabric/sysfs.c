/* Builds the trees of files that stand in for sysfs. */
#include "fabric/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "fabric/host_faults.h"
#include "ib/lid.h"
#include "os/log.h"
#include "os/streams.h"
#include "util/base.h"
#include "util/clock.h"

/* Part of a tree's name. Raise it with any change to the files, since old trees stay around. */
enum {
	SYSFS_LAYOUT = 4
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

/* Keeps the first error and does nothing after it, so that the list of files reads as a list. */
struct builder {
	const char *root;
	const struct faulty_devices *faulty_devices;
	char folder[PATH_MAX]; /* where files go */
	int error;
};

/* Moves to a folder under the root, creating each missing level. */
__attribute__((format(printf, 2, 3))) static void enter(struct builder *builder, const char *format,
                                                        ...)
{
	char relative[256];
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(relative, sizeof(relative), format, arguments);
	va_end(arguments);
	if (!builder->error)
		builder->error = fabric_path(builder->folder, "%s/%s/", builder->root, relative);
	if (builder->error)
		return;
	for (char *slash = builder->folder + strlen(builder->root);
	     (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		if (mkdir(builder->folder, 0755) != 0 && errno != EEXIST && !builder->error)
			builder->error = errno;
		*slash = '/';
	}
}

static bool path_in_folder(struct builder *builder, const char *name, char path[PATH_MAX])
{
	if (!builder->error)
		builder->error = fabric_path(path, "%s%s", builder->folder, name);
	return !builder->error;
}

/* Writes a file of one line. */
static void put(struct builder *builder, const char *name, const char *line)
{
	char path[PATH_MAX];

	if (!path_in_folder(builder, name, path))
		return;

	int fd = FD_ABOVE_STREAMS(open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444));

	if (fd < 0 || dprintf(fd, "%s\n", line) < 0)
		builder->error = errno;
	if (fd >= 0)
		close(fd);
}

/* Writes up to 16 bytes in groups of two, as 0123:4567:89ab:cdef. */
static void put_hex(struct builder *builder, const char *name, const void *bytes, size_t count)
{
	const uint8_t *byte = bytes;
	char line[48];
	size_t length = 0;

	for (size_t i = 0; i < count; i += 2)
		length += (size_t)snprintf(line + length, sizeof(line) - length, "%s%02x%02x",
		                           i ? ":" : "", byte[i], byte[i + 1]);
	put(builder, name, line);
}

static void put_link_layer(struct builder *builder, const struct device_spec *device)
{
	bool is_infiniband = device->is_infiniband;
	char lid[8];

	(void)snprintf(lid, sizeof(lid), "0x%x", is_infiniband ? lid_of_port(device->gids) : 0);
	put(builder, "link_layer", is_infiniband ? "InfiniBand" : "Ethernet");
	put(builder, "lid", lid);
	put(builder, "sm_lid", lid);
	put(builder, "cap_mask", is_infiniband ? "0x00010000" : "0x04010000");
}

static void add_gids(struct builder *builder, const struct device_spec *device)
{
	bool has_changed = builder->faulty_devices->gids_changed >> device->index & 1;
	bool is_reindexed = !device->is_infiniband &&
	                    builder->faulty_devices->gids_reindexed >> device->index & 1;
	unsigned first = is_reindexed ? gid_table_first_after_flap(device->gid_count) : 0;

	for (unsigned i = 0; i < MAX_GIDS; i++) {
		unsigned address = gid_table_address(first, i);
		bool is_empty = address >= device->gid_count;
		struct gid gid = has_changed && !is_empty ? gid_changed(device->gids[address])
		                                          : device->gids[address];
		char index[12];

		if (builder->faulty_devices->gids_missing >> device->index & 1)
			gid = (struct gid){ 0 };
		(void)snprintf(index, sizeof(index), "%u", i);
		enter(builder, "sys/class/infiniband/%s/ports/1/gids", device->name);
		put_hex(builder, index, &gid, sizeof(gid));
		if (is_empty)
			continue;
		enter(builder, "sys/class/infiniband/%s/ports/1/gid_attrs/types", device->name);
		put(builder, index, device->is_infiniband ? "IB/RoCE v1" : "RoCE v2");
		enter(builder, "sys/class/infiniband/%s/ports/1/gid_attrs/ndevs", device->name);
		put(builder, index, device->netdev);
	}
}

static void add_port(struct builder *builder, const struct device_spec *device)
{
	bool is_down = builder->faulty_devices->ports_down >> device->index & 1;

	enter(builder, "sys/class/infiniband/%s/ports/1", device->name);
	put(builder, "state", is_down ? "1: DOWN" : "4: ACTIVE");
	put(builder, "phys_state", is_down ? "3: Disabled" : "5: LinkUp");
	put_link_layer(builder, device);
	put(builder, "rate", "100 Gb/sec (4X EDR)");
	put(builder, "lid_mask_count", "0");
	put(builder, "sm_sl", "0");
	enter(builder, "sys/class/infiniband/%s/ports/1/pkeys", device->name);
	put(builder, "0", "0xffff");

	add_gids(builder, device);
}

static void add_device(struct builder *builder, const struct device_spec *device)
{
	uint64_t guid = htobe64(device->guid);

	enter(builder, "sys/class/infiniband/%s", device->name);
	put(builder, "node_type", "1: CA");
	put(builder, "node_desc", "shadownic");
	put(builder, "fw_ver", SHADOWNIC_VERSION);
	put_hex(builder, "node_guid", &guid, sizeof(guid));
	put_hex(builder, "sys_image_guid", &guid, sizeof(guid));
	enter(builder, "sys/class/infiniband/%s/device", device->name);
	put(builder, "numa_node", "-1");
	enter(builder, "sys/class/infiniband/%s/device/net/%s", device->name, device->netdev);
	put(builder, "dev_id", "0x0");
	put(builder, "dev_port", "0");
	add_port(builder, device);
}

static void add_node(struct builder *builder, const struct device_spec *device, unsigned index)
{
	char node[24];
	char path[PATH_MAX];

	(void)snprintf(node, sizeof(node), "uverbs%u", index);
	enter(builder, "sys/class/infiniband/%s/device/infiniband_verbs/%s", device->name, node);
	put(builder, "ibdev", device->name);
	enter(builder, "sys/class/infiniband_verbs/%s", node);
	put(builder, "ibdev", device->name);
	put(builder, "abi_version", "1");
	enter(builder, "dev/infiniband");
	if (path_in_folder(builder, node, path) && symlink("/dev/null", path) != 0)
		builder->error = errno;
}

static int fill(const char *root, const struct faulty_devices *faulty_devices)
{
	const struct settings *settings = faulty_devices->settings;
	struct builder builder = { .root = root, .faulty_devices = faulty_devices };

	enter(&builder, "sys/class/infiniband");
	enter(&builder, "dev/infiniband");
	enter(&builder, "sys/class/infiniband_verbs");
	put(&builder, "abi_version", "6");
	for (unsigned i = 0; i < settings->device_count; i++) {
		if (faulty_devices->removed >> i & 1)
			continue;
		add_device(&builder, &settings->devices[i]);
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
	int error = fabric_path(draft, "%s.XXXXXX", root);

	if (error)
		return error;
	if (!mkdtemp(draft))
		return errno;
	error = fill(draft, faulty_devices);
	if (!error && chmod(draft, 0755) == 0 && rename(draft, root) == 0)
		return 0;
	if (!error && errno != ENOTEMPTY && errno != EEXIST)
		error = errno;
	fabric_remove_tree(draft);
	return error;
}

int sysfs_tree(const struct settings *settings, char root[PATH_MAX])
{
	char folder[PATH_MAX];
	int error = fabric_folder(settings->fabric, folder);

	if (error)
		return error;
	error = fabric_path(root, "%s/sysfs-" SHADOWNIC_VERSION "-%d-%016" PRIx64, folder,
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

	fabric_path(root, "%.*s", (int)(strrchr(healthy, '/') - healthy), healthy);
	host_faults_visit(root, add_faulty_devices, &faulty_devices);
	if (!(faulty_devices.ports_down | faulty_devices.gids_changed |
	      faulty_devices.gids_missing | faulty_devices.removed |
	      faulty_devices.gids_reindexed) ||
	    fabric_path(root, "%s-%x-%x-%x-%x-%x", healthy, faulty_devices.ports_down,
	                faulty_devices.gids_changed, faulty_devices.gids_missing,
	                faulty_devices.removed, faulty_devices.gids_reindexed) ||
	    (access(root, F_OK) != 0 && build(root, &faulty_devices)))
		fabric_path(root, "%s", healthy);
}
