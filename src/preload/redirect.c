/*
 * Recognizes paths in the RDMA folders of /sys and /dev, and rewrites them to lead into our tree.
 */
#include "preload/redirect.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "fabric/sysfs.h"
#include "fabric/sysfs_counters.h"
#include "fabric/sysfs_pci.h"
#include "util/base.h"
#include "util/lock.h"

enum mount_kind {
	MOUNT_FILES,
	MOUNT_NODES,   /* its files are device nodes */
	MOUNT_PCI_BUS, /* only its listing and our own entries are redirected */
};

struct redirected_folder {
	const char *parent;
	const char *name;
	enum mount_kind kind;
};

static const struct redirected_folder redirected_folders[] = {
	{ "/sys/class", "infiniband", MOUNT_FILES },
	{ "/sys/class", "infiniband_verbs", MOUNT_FILES },
	{ "/sys/devices", SYSFS_PCI_ROOT, MOUNT_FILES },
	{ "/sys/bus/pci", "devices", MOUNT_PCI_BUS },
	{ "/dev", "infiniband", MOUNT_NODES },
};

static char tree[PATH_MAX]; /* empty if it could not be built */
/* Prevents recursion, in case the user has put the tree itself under a redirected folder. */
static _Thread_local bool finding_tree;

/* Moves past slashes and "." to the next name. */
static const char *skip_separators(const char *path)
{
	while (path[0] == '/' || (path[0] == '.' && (path[1] == '/' || path[1] == '\0')))
		path++;
	return path;
}

/* If `path` begins with the names in `prefix`, returns what follows them. */
static const char *after_prefix(const char *path, const char *prefix)
{
	while (path && *(prefix = skip_separators(prefix))) {
		size_t length = strcspn(prefix, "/");

		path = skip_separators(path);
		if (strncmp(path, prefix, length) != 0 || (path[length] && path[length] != '/'))
			return NULL;
		path += length;
		prefix += length;
	}
	return path;
}

static bool is_hosts_pci_function(const struct redirected_folder *folder, const char *rest)
{
	const char *name = skip_separators(rest);

	return folder->kind == MOUNT_PCI_BUS && *name &&
	       strncmp(name, SYSFS_PCI_DOMAIN ":", strlen(SYSFS_PCI_DOMAIN ":")) != 0;
}

static const struct redirected_folder *find_redirected_folder(const char *path, const char **rest)
{
	if (!path || path[0] != '/')
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(redirected_folders); i++) {
		*rest = after_prefix(after_prefix(path, redirected_folders[i].parent),
		                     redirected_folders[i].name);
		if (*rest)
			return &redirected_folders[i];
	}
	return NULL;
}

/* If `rest` climbs out of the folder that it starts in, returns what follows the ".." that does. */
static const char *after_escape(const char *rest)
{
	int depth = 0;

	while (*(rest = skip_separators(rest))) {
		size_t length = strcspn(rest, "/");

		depth += length == 2 && strncmp(rest, "..", 2) == 0 ? -1 : 1;
		rest += length;
		if (depth < 0)
			return rest;
	}
	return NULL;
}

static void find_tree(void)
{
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	finding_tree = true;

	const struct settings *settings = settings_of_process();

	if (!settings || sysfs_tree(settings, tree) != 0)
		tree[0] = '\0';
	finding_tree = false;
	pthread_setcancelstate(cancel_state, NULL);
}

static bool has_tree(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find_tree);
	return tree[0];
}

static bool path_in_tree(const struct redirected_folder *folder, const char *rest,
                         char buffer[PATH_MAX])
{
	char root[PATH_MAX];
	int cancel = cancel_disable();

	finding_tree = true;
	sysfs_tree_now(settings_of_process(), tree, root);
	if (folder->kind == MOUNT_PCI_BUS && !*skip_separators(rest))
		sysfs_link_host_pci(root);
	finding_tree = false;
	cancel_restore(cancel);
	return format_path(buffer, "%s%s/%s%s", root, folder->parent, folder->name, rest) == 0;
}

/* A node must be a character device even to lstat() and O_NOFOLLOW, so we follow its link here. */
static void follow_node(char path[PATH_MAX])
{
	char target[32];
	ssize_t length = readlink(path, target, sizeof(target));

	if (length > 0)
		format_path(path, "%.*s", (int)length, target);
}

static bool rewrite(const struct redirected_folder *folder, const char *rest, char buffer[PATH_MAX])
{
	for (const char *outside; (outside = after_escape(rest));) {
		const struct redirected_folder *sibling = NULL;

		for (size_t i = 0; !sibling && i < ARRAY_SIZE(redirected_folders); i++) {
			rest = after_prefix(outside, redirected_folders[i].name);
			if (rest && strcmp(redirected_folders[i].parent, folder->parent) == 0)
				sibling = &redirected_folders[i];
		}
		if (!sibling)
			return format_path(buffer, "%s%s", folder->parent, outside) == 0;
		folder = sibling;
	}
	if (!has_tree() || !path_in_tree(folder, rest, buffer))
		return false;
	if (folder->kind == MOUNT_NODES)
		follow_node(buffer);
	return true;
}

bool redirect_applies(const char *path)
{
	const char *rest;

	return find_redirected_folder(path, &rest) != NULL;
}

const char *redirect(const char *path, char buffer[PATH_MAX])
{
	const char *rest;
	const struct redirected_folder *folder = find_redirected_folder(path, &rest);

	if (!folder || finding_tree || is_hosts_pci_function(folder, rest))
		return path;

	int saved_errno = errno;
	bool rewritten = rewrite(folder, rest, buffer);

	errno = saved_errno;
	return rewritten ? buffer : path;
}

/* `root` is only room to work in. */
static void update_counter(const char *name, char root[PATH_MAX])
{
	int saved_errno = errno;
	int cancel = cancel_disable();

	if (has_tree()) {
		finding_tree = true;
		sysfs_tree_now(settings_of_process(), tree, root);
		sysfs_update_counters(settings_of_process(), root, name);
		finding_tree = false;
	}
	cancel_restore(cancel);
	errno = saved_errno;
}

/* A relative path may lead into the tree, as after `cd` or in `grep -r`, so its name decides. */
const char *redirect_for_open(const char *path, char buffer[PATH_MAX])
{
	if (path && !finding_tree && (path[0] != '/' || redirect_applies(path)) &&
	    sysfs_is_counter(basename(path)))
		update_counter(basename(path), buffer);
	return redirect(path, buffer);
}

void redirect_undo(char *path)
{
	size_t length = strlen(tree);
	const char *rest =
		length && strncmp(path, tree, length) == 0 ? strchr(path + length, '/') : NULL;

	if (rest)
		memmove(path, rest, strlen(rest) + 1);
}
