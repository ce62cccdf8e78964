/*
 * Writes, reads and removes the files that publish faults with scope=host. Each fault is one file,
 * so that it outlives the process that fired it, and is found by processes that start later.
 */
#include "fabric/host_faults.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/counter_file.h"
#include "fabric/folder.h"
#include "os/log.h"
#include "os/streams.h"
#include "util/clock.h"
#include "util/random.h"

#define HOST_FOLDER "%s/host"
#define HOST_MAGIC UINT32_C(0x534e4802) /* "SNH", then the version of the layout */

struct healing {
	const char *folder;
	const char *name;
	unsigned count;
};

static int path_of(const char *folder, const struct host_fault *fault, char path[PATH_MAX])
{
	return format_path(path, HOST_FOLDER "/%016" PRIx64 "-%s", folder,
	                   text_hash(fault->rule, strlen(fault->rule)), fault->device);
}

static int write_fault(const char *folder, const struct host_fault *fault)
{
	char draft[PATH_MAX];
	char path[PATH_MAX];

	/*
	 * Mode 0777 is safe because the fabric folder keeps other users out. It lets root and the
	 * folder's owner both write here.
	 */
	if (format_path(path, HOST_FOLDER, folder) == 0 && mkdir(path, 0777) == 0)
		(void)chmod(path, 0777);
	if (path_of(folder, fault, path) || format_path(draft, HOST_FOLDER "/.XXXXXX", folder))
		return ENAMETOOLONG;

	int fd = FD_AVOIDING_STDIO(mkostemp(draft, O_CLOEXEC));
	int error = 0;

	if (fd < 0)
		return errno;
	errno = ENOSPC; /* for a short write */
	if (write(fd, fault, sizeof(*fault)) != sizeof(*fault) || fchmod(fd, 0644) != 0 ||
	    rename(draft, path) != 0) {
		error = errno;
		unlink(draft);
	}
	close(fd);
	return error;
}

static bool read_fault(int folder_fd, const char *name, struct host_fault *fault)
{
	int fd = FD_AVOIDING_STDIO(
		openat(folder_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
	bool is_whole = fd >= 0 && read(fd, fault, sizeof(*fault)) == sizeof(*fault);

	if (fd >= 0)
		close(fd);
	fault->device[sizeof(fault->device) - 1] = '\0';
	fault->name[sizeof(fault->name) - 1] = '\0';
	fault->rule[sizeof(fault->rule) - 1] = '\0';
	return is_whole && fault->magic == HOST_MAGIC && fault->effect < HOST_EFFECT_COUNT &&
	       !strchr(fault->device, '/');
}

/* Whether an earlier firing of the same rule still holds. */
static bool is_in_force(const char *folder, const struct host_fault *fault)
{
	struct host_fault earlier;
	char path[PATH_MAX];

	return path_of(folder, fault, path) == 0 && read_fault(AT_FDCWD, path, &earlier) &&
	       earlier.end_ns > clock_now_ns();
}

int host_fault_publish(const char *folder, const struct host_firing *firing)
{
	struct host_fault fault = {
		.magic = HOST_MAGIC,
		.effect = firing->effect,
		.id = random_unseeded(),
		.publisher_id = firing->publisher_id,
		.stage_ns = firing->stage_ns,
		.end_ns = firing->for_ns ? clock_now_ns() + firing->for_ns : TIME_NEVER,
	};

	(void)snprintf(fault.device, sizeof(fault.device), "%s",
	               firing->device ? firing->device : "");
	(void)snprintf(fault.name, sizeof(fault.name), "%s", firing->name);
	(void)snprintf(fault.rule, sizeof(fault.rule), "%s", firing->rule);

	bool downs_link = fault.effect == HOST_PORT_DOWN && !is_in_force(folder, &fault);
	int error = write_fault(folder, &fault);

	if (!error && downs_link)
		counter_file_add_one(folder, port_key(fault.device, 0), COUNT_LINK_DOWNED);
	if (error)
		log_line("cannot make %s known in %s: %s", firing->rule, folder, strerror(error));
	return error;
}

void host_faults_visit(const char *folder,
                       void (*visit)(const struct host_fault *fault, void *context), void *context)
{
	char path[PATH_MAX];
	DIR *entries =
		format_path(path, HOST_FOLDER, folder) ? NULL : AVOIDING_STDIO(opendir(path));
	struct host_fault fault;

	if (!entries)
		return;
	for (const struct dirent *entry; (entry = readdir(entries));) {
		if (entry->d_name[0] == '.' || !read_fault(dirfd(entries), entry->d_name, &fault))
			continue;

		uint64_t now_ns = clock_now_ns();

		/* After a device-remove ends, the device returns in two stages. */
		if (now_ns < fault.end_ns || now_ns - fault.end_ns < 2 * fault.stage_ns)
			visit(&fault, context);
		/* Remove the file only after a second, since the fault may be about to recur. */
		else if (now_ns - fault.end_ns > NS_PER_S)
			unlinkat(dirfd(entries), entry->d_name, 0);
	}
	closedir(entries);
}

static void heal_if_named(const struct host_fault *fault, void *context)
{
	struct healing *healing = context;
	struct host_fault ended = *fault;
	char path[PATH_MAX];

	ended.end_ns = clock_now_ns();
	if (ended.end_ns >= fault->end_ns ||
	    (healing->name && !text_same_word(healing->name, fault->name)))
		return;
	/* A device that returns in stages still needs the file, so only set the end time. */
	if (fault->stage_ns)
		healing->count += write_fault(healing->folder, &ended) == 0;
	else
		healing->count += path_of(healing->folder, fault, path) == 0 && unlink(path) == 0;
}

unsigned host_faults_heal(const char *folder, const char *name)
{
	struct healing healing = { .folder = folder, .name = name };

	host_faults_visit(folder, heal_if_named, &healing);
	return healing.count;
}
