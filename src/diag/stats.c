/*
 * Allocates and fills in the entries of this process's stats file, a shared mapping that `shadownic
 * status` and the report read. An entry's `use` says what it holds, and is stored last.
 *
 * A forked child sets its parent's file aside, and claims it if the child takes over the devices
 * (see os/handover.h).
 */
#include "diag/stats.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "os/fork.h"
#include "os/handover.h"
#include "os/log.h"
#include "os/self.h"
#include "util/clock.h"
#include "util/lock.h"

enum {
	/* The file is mapped in chunks, so that an entry never moves. */
	CHUNK_ENTRIES = 4096,
	CHUNK_SIZE = CHUNK_ENTRIES * sizeof(struct stats_entry),
	GROWTH_ENTRIES = 32,
	EVENT_TYPES = 64,
};

struct stats {
	struct stats_header *_Atomic header; /* NULL until stats_start() */
	pid_t pid;
	/* The pid that marks our entries; it does not change when a child takes over. */
	pid_t creator;
	int fd;
	ino_t inode;
	char path[PATH_MAX];
	struct stats_entry *chunk; /* the newest chunk */
	uint32_t used;             /* entries in use, including those that the header occupies */
	uint32_t allocated;
	bool has_logged_failure;
	struct stats_entry *free_entries;
	uint32_t destroyed_listed;
	uint32_t events_listed;
	struct stats_entry *object_sums[MAX_DEVICES][STATS_KIND_COUNT];
	struct stats_entry *event_sums[MAX_DEVICES][EVENT_TYPES];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards `stats` */
static struct stats stats;
static struct stats parent_state;

/* The program may have closed our descriptor, and opened a file of its own in its place. */
static bool fd_is_still_ours(void)
{
	struct stat status;

	return fstat(stats.fd, &status) == 0 && status.st_ino == stats.inode;
}

/* Space is allocated before it is touched, since a store into a full file system raises SIGBUS. */
static int grow(void)
{
	off_t end = (off_t)(stats.allocated * sizeof(struct stats_entry));

	if (stats.allocated == STATS_MAX_ENTRIES)
		return EFBIG;
	if (!fd_is_still_ours())
		return EBADF;

	int error = posix_fallocate(stats.fd, end, GROWTH_ENTRIES * sizeof(struct stats_entry));

	if (error)
		return error;
	if (stats.allocated % CHUNK_ENTRIES == 0) {
		void *chunk =
			mmap(NULL, CHUNK_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, stats.fd, end);

		if (chunk == MAP_FAILED)
			return errno;
		stats.chunk = chunk;
	}
	stats.allocated += GROWTH_ENTRIES;
	return 0;
}

static void write_header(struct stats_header *header, const struct settings *settings)
{
	char *command_line = self_command_line();

	header->pid = stats.pid;
	header->pid_namespace = self_pid_namespace();
	header->start_ns = clock_now_ns();
	header->has_rank = settings_mpi_rank(&header->rank);
	self_program_name(header->program);
	(void)snprintf(header->command_line, sizeof(header->command_line), "%s",
	               command_line ? command_line : "");
	free(command_line);
	header->device_count = settings->device_count;
	for (unsigned i = 0; i < settings->device_count; i++)
		memcpy(header->devices[i], settings->devices[i].name, DEVICE_NAME_SIZE);
	header->magic = STATS_MAGIC;
}

/* This takes no lock, since exit() may come from a signal handler that interrupted us. */
static void note_exit_status(enum stats_exit_status exit_kind, int number)
{
	if (stats.header && stats.pid == getpid()) {
		stats.header->exit_number = number;
		stats.header->exit_kind = exit_kind;
	}
}

static void note_exit(int status, void *unused)
{
	note_exit_status(EXIT_STATUS_EXIT, status & 0xff);
}

void stats_record_fatal_signal(int number)
{
	note_exit_status(EXIT_STATUS_SIGNAL, number);
}

__attribute__((destructor)) static void remove_at_exit(void)
{
	if (stats.header && stats.pid == getpid() && !forked_child_will_take_over())
		stats_file_remove(stats.path);
}

static void after_fork_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
}

/* In a forked child. The mappings stay, since the parent's objects point into them. */
static void set_aside_parent_state(void)
{
	if (stats.header && fd_is_still_ours())
		close_unless_handover_pending(stats.fd);
	parent_state = stats;
	memset(&stats, 0, sizeof(stats));
}

static void claim_parent_file(void)
{
	stats = parent_state;
	if (!stats.header)
		return;
	stats.pid = stats.header->pid = getpid();
	stats.header->exit_kind = EXIT_STATUS_UNKNOWN;

	int error = stats_file_lock(stats.path, stats.fd);

	if (error)
		log_line("cannot lock %s: %s", stats.path, strerror(error));
}

__attribute__((constructor)) static void watch_forks(void)
{
	fork_register(FORK_STATS,
	              (struct fork_handlers){ .in_child = after_fork_in_child,
	                                      .set_aside_parent_state = set_aside_parent_state,
	                                      .claim = claim_parent_file });
}

static void watch_exit(void)
{
	on_exit(note_exit, NULL);
}

static int create_file(const char *folder)
{
	struct stat status;
	int error = stats_file_create(folder, stats.path, &stats.fd);

	if (error)
		return error;
	stats.inode = fstat(stats.fd, &status) == 0 ? status.st_ino : 0;
	error = grow();
	if (error) {
		stats_file_remove(stats.path);
		close(stats.fd);
	}
	return error;
}

static int start(void)
{
	_Static_assert(STATS_HEADER_ENTRIES < GROWTH_ENTRIES, "the header is allocated at once");
	const struct settings *settings = settings_of_process();
	char folder[PATH_MAX];
	int error = settings ? fabric_folder(settings->fabric, folder) : EINVAL;

	if (error)
		return error;
	error = create_file(folder);
	if (error) {
		log_line("cannot create a file in the fabric folder %s: %s", folder,
		         strerror(error));
		return error;
	}
	stats.pid = stats.creator = getpid();
	stats.used = STATS_HEADER_ENTRIES;
	stats.header = (struct stats_header *)stats.chunk;
	write_header(stats.header, settings);
	return 0;
}

int stats_start(const char **path)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch_exit);

	int cancel = lock_uncancellably(&lock);
	int error = stats.header ? 0 : start();

	unlock_and_restore(&lock, cancel);
	*path = stats.path;
	return error;
}

/* Returns a zeroed entry, which readers ignore until it is given a use, or NULL. */
static struct stats_entry *take_entry(unsigned device, unsigned kind)
{
	struct stats_entry *entry = stats.free_entries;
	int error = entry || stats.used < stats.allocated ? 0 : grow();

	if (error) {
		if (!stats.has_logged_failure)
			log_line("cannot extend %s: %s", stats.path, strerror(error));
		stats.has_logged_failure = true;
		return NULL;
	}
	if (entry)
		stats.free_entries = entry->next_free;
	else
		entry = &stats.chunk[stats.used++ % CHUNK_ENTRIES];
	memset(entry, 0, sizeof(*entry));
	entry->device = (uint8_t)device;
	entry->kind = (uint8_t)kind;
	entry->owner = stats.creator;
	return entry;
}

static void free_entry(struct stats_entry *entry)
{
	entry->use = ENTRY_FREE;
	entry->next_free = stats.free_entries;
	stats.free_entries = entry;
}

struct counters *stats_counters_create(const struct device_spec *device, enum stats_kind kind)
{
	const char *path;

	if (stats_start(&path))
		return NULL;

	int cancel = lock_uncancellably(&lock);
	struct stats_entry *entry = take_entry(device->index, kind);

	if (entry) {
		entry->count = 1;
		entry->use = ENTRY_OBJECT;
	}
	unlock_and_restore(&lock, cancel);
	return entry ? &entry->counters : NULL;
}

static void add_totals(struct wr_totals *sum, const struct wr_totals *totals)
{
	counters_add(&sum->posted, totals->posted);
	for (unsigned outcome = 0; outcome < OUTCOME_COUNT; outcome++)
		counters_add(&sum->outcomes[outcome], totals->outcomes[outcome]);
}

/*
 * Keeps the first STATS_MAX_LISTED destroyed QPs and SRQs, and adds later ones to a sum. One with
 * no number was never created.
 */
static void record_destroyed(struct stats_entry *entry)
{
	struct stats_entry **sum = &stats.object_sums[entry->device][entry->kind];

	if (!entry->counters.number) {
		free_entry(entry);
	} else if (stats.destroyed_listed < STATS_MAX_LISTED) {
		stats.destroyed_listed++;
		entry->use = ENTRY_DESTROYED;
	} else if (!*sum) {
		*sum = entry;
		entry->use = ENTRY_OBJECT_SUM;
	} else {
		add_totals(&(*sum)->counters.sends, &entry->counters.sends);
		add_totals(&(*sum)->counters.receives, &entry->counters.receives);
		(*sum)->count++;
		free_entry(entry);
	}
}

void stats_counters_destroy(struct counters *counters)
{
	struct stats_entry *entry = container_of(counters, struct stats_entry, counters);
	int cancel = lock_uncancellably(&lock);

	/* A forked child must not change an entry of its parent's file. */
	if (entry->owner == stats.creator)
		record_destroyed(entry);
	unlock_and_restore(&lock, cancel);
}

static struct stats_entry *add_event_entry(enum entry_type use, unsigned device, unsigned kind,
                                           uint64_t subject)
{
	struct stats_entry *entry = stats.header ? take_entry(device, kind) : NULL;

	if (entry) {
		entry->time_ns = clock_now_ns();
		entry->subject = subject;
		entry->count = 1;
		entry->use = (unsigned char)use;
	}
	return entry;
}

void stats_record_event(const struct device_spec *device, int type, uint32_t number)
{
	unsigned kind = min_u32((uint32_t)type, EVENT_TYPES - 1);
	struct stats_entry **sum = &stats.event_sums[device->index][kind];
	int cancel = lock_uncancellably(&lock);

	if (stats.events_listed < STATS_MAX_LISTED)
		stats.events_listed +=
			add_event_entry(ENTRY_EVENT, device->index, kind, number) != NULL;
	else if (*sum)
		(*sum)->count++;
	else
		*sum = add_event_entry(ENTRY_EVENT_SUM, device->index, kind, 0);
	unlock_and_restore(&lock, cancel);
}

struct stats_header *stats_header(void)
{
	return stats.header;
}

struct stats_entry *stats_entry_alloc(const struct device_spec *device, unsigned kind)
{
	int cancel = lock_uncancellably(&lock);
	struct stats_entry *entry =
		stats.header ? take_entry(device ? device->index : 0, kind) : NULL;

	unlock_and_restore(&lock, cancel);
	return entry;
}

void stats_entry_free(struct stats_entry *entry)
{
	int cancel = lock_uncancellably(&lock);

	if (entry && entry->owner == stats.creator)
		free_entry(entry);
	unlock_and_restore(&lock, cancel);
}

struct stats_entry *stats_wait_entry_alloc(enum wait_kind kind, const char *verb, int fd)
{
	struct stats_entry *entry = stats_entry_alloc(NULL, kind);

	if (entry) {
		entry->wait.fd = fd;
		(void)snprintf(entry->wait.verb, sizeof(entry->wait.verb), "%s", verb);
		entry->use = ENTRY_WAIT;
	}
	return entry;
}

int stats_copy_own(struct stats_copy *copy)
{
	if (!stats.header || !fd_is_still_ours())
		return EBADF;
	return stats_file_copy(&(struct stats_visit){ .fd = stats.fd, .is_alive = true }, copy);
}
