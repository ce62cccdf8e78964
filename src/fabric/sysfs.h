/* The files that Linux would show for our devices, as a real tree in the fabric folder. */
#pragma once

#include <limits.h>

#include "config/settings.h"

/*
 * Finds the tree for this set of devices, building it if no process has yet. It holds
 * sys/class/infiniband, sys/class/infiniband_verbs, the PCI functions, and dev/infiniband, where
 * each node is a link to the character device that stands in for it. Returns 0 and its root, or an
 * errno after saying why.
 */
int sysfs_tree(const struct settings *settings, char root[PATH_MAX]);

/* Sets the one hook that gives a bit for each device whose GIDs have moved in this process. */
void sysfs_follow_reindexing(unsigned (*hook)(void));

/*
 * Gives the tree that shows the current host faults. Its path is `healthy`, which sysfs_tree()
 * gave, with a suffix if there are any faults.
 */
void sysfs_tree_now(const struct settings *settings, const char *healthy, char root[PATH_MAX]);
