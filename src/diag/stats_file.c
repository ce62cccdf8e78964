/*
 * Creates, lists, copies and removes stats files. Each process keeps its counters in one, in the
 * fabric folder, and holds a lock on it that shows readers that the process is alive.
 */
#include "diag/stats_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "os/streams.h"
#include "util/clock.h"
#include "util/random.h"

enum {
	NAME_LENGTH = sizeof(STATS_PREFIX "XXXXXX") - 1,
	/* A file with no magic number is still being created, unless it is older than this. */
	MAX_UNFINISHED_AGE_S = 60,
	FILES_CHECKED_PER_START = 16,
};

const struct object_type_name object_type_names[OBJECT_TYPE_COUNT] = {
	[OBJECT_CONTEXT] = { "context", "a device context", "device contexts" },
	[OBJECT_PD] = { "pd", "a PD", "PDs" },
	[OBJECT_MR] = { "mr", "a memory region", "memory regions" },
	[OBJECT_MW] = { "mw", "a memory window", "memory windows" },
	[OBJECT_CHANNEL] = { "comp_channel", "a completion channel", "completion channels" },
	[OBJECT_CQ] = { "cq", "a CQ", "CQs" },
	[OBJECT_SRQ] = { "srq", "an SRQ", "SRQs" },
	[OBJECT_QP] = { "qp", "a QP", "QPs" },
	[OBJECT_AH] = { "ah", "an address handle", "address handles" },
	[OBJECT_CM_CHANNEL] = { "cm_channel", "an rdma_cm channel", "rdma_cm channels" },
	[OBJECT_CM_ID] = { "cm_id", "an rdma_cm id", "rdma_cm ids" },
	[OBJECT_OTHER] = { "other", "an object", "other objects" },
};

/*
 * This process's own file. Scans skip it, because closing any descriptor of the file would drop our
 * lock. A forked child has another pid, so it visits its parent's file like any other.
 */
static char own_name[NAME_LENGTH + 1];
static _Atomic pid_t own_pid;

/*
 * The argument for F_GETLK, which asks who has any lock on the file. We use fcntl() locks because,
 * unlike flock(), they name their holder and a child does not inherit them.
 */
static struct flock lock_query(void)
{
	return (struct flock){ .l_type = F_WRLCK };
}

/*
 * The lock is a shared one, so that a child which takes over can lock the file before its parent
 * exits. Returns 0 or an errno.
 */
int stats_file_lock(const char *path, int fd)
{
	memcpy(own_name, strrchr(path, '/') + 1, NAME_LENGTH);
	own_pid = getpid();
	return fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_RDLCK }) ? errno : 0;
}

void stats_file_remove(const char *path)
{
	char socket[PATH_MAX];

	if (format_path(socket, "%s" STATS_SOCKET_SUFFIX, path) == 0)
		unlink(socket);
	unlink(path);
}

static bool is_other_process_file(const char *name)
{
	return strlen(name) == NAME_LENGTH &&
	       strncmp(name, STATS_PREFIX, strlen(STATS_PREFIX)) == 0 &&
	       (own_pid != getpid() || strcmp(name, own_name) != 0);
}

static bool is_being_made(int fd)
{
	uint32_t magic = 0;
	struct stat status;

	if (pread(fd, &magic, sizeof(magic), 0) == sizeof(magic) && magic)
		return false;
	return fstat(fd, &status) != 0 || time(NULL) - status.st_mtime < MAX_UNFINISHED_AGE_S;
}

/*
 * Visits a random sample of the stats files. It takes each of the first `sample_size` files, and a
 * later file N with a probability of `sample_size` / N.
 */
static void visit_sample(const char *folder, uint64_t sample_size,
                         void (*visit)(const struct stats_visit *stats, void *context),
                         void *context)
{
	/* AVOIDING_STDIO keeps a new descriptor off 0, 1 and 2; see os/streams.h. */
	DIR *entries = AVOIDING_STDIO(opendir(folder));
	uint64_t random = random_unseeded();
	uint64_t seen = 0;
	char path[PATH_MAX];

	if (!entries)
		return;
	for (const struct dirent *entry; (entry = readdir(entries));) {
		struct stats_visit stats = { .path = path };
		struct flock lock = lock_query();

		if (!is_other_process_file(entry->d_name) ||
		    random_next(&random) % ++seen >= sample_size ||
		    format_path(path, "%s/%s", folder, entry->d_name))
			continue;
		stats.fd = FD_AVOIDING_STDIO(
			open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
		if (stats.fd < 0)
			continue;
		if (!is_being_made(stats.fd) && fcntl(stats.fd, F_GETLK, &lock) == 0) {
			stats.is_alive = lock.l_type != F_UNLCK;
			stats.pid = stats.is_alive && lock.l_pid > 0 ? lock.l_pid : 0;
			visit(&stats, context);
		}
		close(stats.fd);
	}
	closedir(entries);
}

void stats_files_visit(const char *folder,
                       void (*visit)(const struct stats_visit *stats, void *context), void *context)
{
	visit_sample(folder, UINT64_MAX, visit, context);
}

static void remove_if_dead(const struct stats_visit *stats, void *context)
{
	if (!stats->is_alive)
		stats_file_remove(stats->path);
}

void stats_files_reclaim(const char *folder)
{
	stats_files_visit(folder, remove_if_dead, NULL);
}

int stats_file_create(const char *folder, char path[PATH_MAX], int *fd)
{
	/* Checking a sample is enough to remove dead processes' files faster than they appear. */
	visit_sample(folder, FILES_CHECKED_PER_START, remove_if_dead, NULL);
	if (format_path(path, "%s/" STATS_PREFIX "XXXXXX", folder))
		return ENAMETOOLONG;
	*fd = FD_AVOIDING_STDIO(mkostemp(path, O_CLOEXEC));
	if (*fd < 0)
		return errno;
	/*
	 * Mode 0666 is safe because the folder's mode keeps other users out. It lets root and the
	 * folder's owner use each other's files.
	 */
	if (fchmod(*fd, 0666) == 0 && stats_file_lock(path, *fd) == 0)
		return 0;

	int error = errno;

	unlink(path);
	close(*fd);
	return error;
}

static void sanitize_copy(struct stats_copy *copy)
{
	struct stats_header *header = copy->header;

	header->program[sizeof(header->program) - 1] = '\0';
	header->command_line[sizeof(header->command_line) - 1] = '\0';
	header->device_count = min_u32(header->device_count, MAX_DEVICES);
	for (unsigned i = 0; i < MAX_DEVICES; i++)
		header->devices[i][DEVICE_NAME_SIZE - 1] = '\0';
	for (size_t i = 0; i < copy->count; i++) {
		struct stats_entry *entry = &copy->entries[i];

		entry->device %= MAX_DEVICES;
		if (entry->use == ENTRY_WAIT)
			entry->wait.verb[sizeof(entry->wait.verb) - 1] = '\0';
	}
}

int stats_file_copy(const struct stats_visit *stats, struct stats_copy *copy)
{
	struct stat status;

	if (fstat(stats->fd, &status) != 0)
		return errno;

	size_t count = (size_t)status.st_size / sizeof(struct stats_entry);
	size_t size = count * sizeof(struct stats_entry);

	if (count < STATS_HEADER_ENTRIES || count > STATS_MAX_ENTRIES)
		return EPROTO;

	void *bytes = aligned_alloc(CACHE_LINE, size);

	if (!bytes)
		return ENOMEM;
	copy->header = bytes;
	if (pread(stats->fd, bytes, size, 0) != (ssize_t)size ||
	    copy->header->magic != STATS_MAGIC) {
		free(bytes);
		return EPROTO;
	}
	copy->entries = (struct stats_entry *)bytes + STATS_HEADER_ENTRIES;
	copy->count = count - STATS_HEADER_ENTRIES;
	copy->is_alive = stats->is_alive;
	copy->time_ns = clock_now_ns();
	copy->pid = stats->pid ? stats->pid : copy->header->pid;
	sanitize_copy(copy);
	return 0;
}
