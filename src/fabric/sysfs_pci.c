/* The files of each device's PCI function, as hwloc, lspci and UCX read them. */
#include "fabric/sysfs_pci.h"

#include <dirent.h>
#include <endian.h>
#include <fcntl.h>
#include <linux/pci_regs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "os/streams.h"
#include "util/base.h"

enum {
	/* Whatever the profile: with an adapter's own ids, programs would try its direct verbs. */
	VENDOR_ID = 0x534e,
	DEVICE_ID = 0x0001,
	CLASS_ETHERNET = 0x0200,
	CLASS_INFINIBAND = 0x0207,
	LINE_SIZE = 2048,
};

#define LINK_SPEED "16.0 GT/s PCIe"
#define LINK_WIDTH "16"
#define NO_RESOURCE "0x0000000000000000 0x0000000000000000 0x0000000000000000"

/* Reads the first line of one of the host's files. If there is none, `line` stays as it is. */
static void read_line(const char *path, char line[LINE_SIZE])
{
	FILE *file = AVOIDING_STDIO(fopen(path, "re"));

	if (!file)
		return;
	if (fgets(line, LINE_SIZE, file))
		line[strcspn(line, "\n")] = '\0';
	(void)fclose(file);
}

static void copy_from_node(struct sysfs_builder *builder, const char *name, long node,
                           const char *name_in_node)
{
	char path[PATH_MAX];
	char line[LINE_SIZE] = "";

	format_path(path, "/sys/devices/system/node/node%ld/%s", node, name_in_node);
	read_line(path, line);
	if (line[0])
		sysfs_put(builder, name, "%s", line);
}

/* On a kernel without NUMA the node is -1, and no CPU is named as local. */
static void put_locality(struct sysfs_builder *builder)
{
	char nodes[LINE_SIZE] = "-1";

	read_line("/sys/devices/system/node/has_cpu", nodes);

	long node = strtol(nodes, NULL, 10);

	sysfs_put(builder, "numa_node", "%ld", node);
	copy_from_node(builder, "local_cpus", node, "cpumap");
	copy_from_node(builder, "local_cpulist", node, "cpulist");
}

static void put_identity(struct sysfs_builder *builder, const char *address, uint16_t class)
{
	const uint16_t config[PCI_STD_HEADER_SIZEOF / 2] = {
		[PCI_VENDOR_ID / 2] = htole16(VENDOR_ID),
		[PCI_DEVICE_ID / 2] = htole16(DEVICE_ID),
		[PCI_COMMAND / 2] = htole16(PCI_COMMAND_MASTER),
		[PCI_CLASS_DEVICE / 2] = htole16(class),
		[PCI_SUBSYSTEM_VENDOR_ID / 2] = htole16(VENDOR_ID),
		[PCI_SUBSYSTEM_ID / 2] = htole16(DEVICE_ID),
	};

	sysfs_put_bytes(builder, "config", config, sizeof(config));
	sysfs_put(builder, "vendor", "0x%04x", VENDOR_ID);
	sysfs_put(builder, "device", "0x%04x", DEVICE_ID);
	sysfs_put(builder, "subsystem_vendor", "0x%04x", VENDOR_ID);
	sysfs_put(builder, "subsystem_device", "0x%04x", DEVICE_ID);
	sysfs_put(builder, "class", "0x%04x00", class);
	sysfs_put(builder, "revision", "0x00");
	sysfs_put(builder, "uevent", "PCI_CLASS=%X00\nPCI_ID=%04X:%04X\nPCI_SLOT_NAME=%s", class,
	          VENDOR_ID, DEVICE_ID, address);
}

static void put_connection(struct sysfs_builder *builder)
{
	sysfs_put(builder, "current_link_speed", LINK_SPEED);
	sysfs_put(builder, "max_link_speed", LINK_SPEED);
	sysfs_put(builder, "current_link_width", LINK_WIDTH);
	sysfs_put(builder, "max_link_width", LINK_WIDTH);
	sysfs_put(builder, "irq", "0");
	/* Six base address registers and a ROM. DPDK's scan of the bus fails without them. */
	sysfs_put(builder, "resource",
	          NO_RESOURCE "\n" NO_RESOURCE "\n" NO_RESOURCE "\n" NO_RESOURCE "\n" NO_RESOURCE
	                      "\n" NO_RESOURCE "\n" NO_RESOURCE);
}

void sysfs_add_pci_function(struct sysfs_builder *builder, const struct device_spec *device)
{
	_Static_assert(MAX_DEVICES <= 32, "a PCI bus has 32 slots");
	char address[24];

	(void)snprintf(address, sizeof(address), SYSFS_PCI_DOMAIN ":00:%02x.0", device->index);
	sysfs_enter(builder, "sys/devices/" SYSFS_PCI_ROOT "/%s", address);
	put_identity(builder, address, device->is_infiniband ? CLASS_INFINIBAND : CLASS_ETHERNET);
	put_connection(builder);
	put_locality(builder);
	sysfs_link(builder, "subsystem", "../../../bus/pci");
	sysfs_enter(builder, "sys/devices/" SYSFS_PCI_ROOT "/%s/infiniband/%s", address,
	            device->name);
	sysfs_link(builder, "device", "../../../%s", address);
	sysfs_enter(builder, "sys/bus/pci/devices");
	sysfs_link(builder, address, "../../../devices/" SYSFS_PCI_ROOT "/%s", address);
	sysfs_enter(builder, "sys/class/infiniband");
	sysfs_link(builder, device->name, "../../devices/" SYSFS_PCI_ROOT "/%s/infiniband/%s",
	           address, device->name);
}

static void link_entries(DIR *ours, const char *host_folder)
{
	DIR *host = AVOIDING_STDIO(opendir(host_folder));
	char target[PATH_MAX];

	if (!host)
		return;
	for (const struct dirent *entry; (entry = readdir(host));)
		if (format_path(target, "%s/%s", host_folder, entry->d_name) == 0)
			(void)!symlinkat(target, dirfd(ours), entry->d_name);
	closedir(host);
}

/* Gives the tree's folder of that name a link to each entry of the host's, and no stale one. */
static void mirror(const char *root, const char *host_folder)
{
	char path[PATH_MAX];
	DIR *ours =
		format_path(path, "%s%s", root, host_folder) ? NULL : AVOIDING_STDIO(opendir(path));

	if (!ours)
		return;
	for (const struct dirent *entry; (entry = readdir(ours));)
		if (faccessat(dirfd(ours), entry->d_name, F_OK, 0) != 0)
			unlinkat(dirfd(ours), entry->d_name, 0);
	link_entries(ours, host_folder);
	closedir(ours);
}

void sysfs_link_host_pci(const char *root)
{
	mirror(root, "/sys/bus/pci");
	mirror(root, "/sys/bus/pci/devices");
}
