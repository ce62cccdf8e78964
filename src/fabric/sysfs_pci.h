/* The PCI function that sysfs shows as each device's parent. */
#pragma once

#include "config/settings.h"
#include "fabric/sysfs_builder.h"

/* A domain of our own, so that no address clashes with the host's. 534e is "SN". */
#define SYSFS_PCI_DOMAIN "534e"
#define SYSFS_PCI_ROOT "pci" SYSFS_PCI_DOMAIN ":00"

/*
 * Adds the device's function, on the first NUMA node that has CPUs. It also makes the device's own
 * folder below that, and the link to it in sys/class/infiniband.
 */
void sysfs_add_pci_function(struct sysfs_builder *builder, const struct device_spec *device);

/*
 * Brings up to date the links to the host's own PCI functions, so that the tree's
 * sys/bus/pci/devices lists those as well as ours. The caller's paths must not be redirected.
 */
void sysfs_link_host_pci(const char *root);
