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
	CHUNK_SIZE = CHUNK_ENTRIES * sizeof(struct account_entry),
	GROWTH_ENTRIES = 32,
	EVENT_TYPES = 64,
};

struct account {
	struct account_header *_Atomic header; /* NULL until it is started */
	pid_t pid;
	pid_t creator; /* marks its entries, and stays when a child takes over */
	int fd;
	ino_t inode;
	char path[PATH_MAX];
	struct account_entry *chunk; /* the last */
	uint32_t used;               /* entries, with the header's */
	uint32_t allocated;
	bool has_complained;
	struct account_entry *free_entries;
	uint32_t destroyed_listed;
	uint32_t events_listed;
	uint32_t faults_listed;
	struct account_entry *object_sums[MAX_DEVICES][ACCOUNT_KIND_COUNT];
	struct account_entry *event_sums[MAX_DEVICES][EVENT_TYPES];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the account */
static struct account account;
static struct account parents;

/* The program may have closed our descriptor, and opened a file of its own in its place. */
static bool has_descriptor(void)
{
	struct stat status;

	return fstat(account.fd, &status) == 0 && status.st_ino == account.inode;
}

/* Space is allocated before it is touched, since a store into a full file system raises SIGBUS. */
static int grow(void)
{
	off_t end = (off_t)(account.allocated * sizeof(struct account_entry));

	if (account.allocated == ACCOUNT_MAX_ENTRIES)
		return EFBIG;
	if (!has_descriptor())
		return EBADF;

	int error = posix_fallocate(account.fd, end, GROWTH_ENTRIES * sizeof(struct account_entry));

	if (error)
		return error;
	if (account.allocated % CHUNK_ENTRIES == 0) {
		void *chunk =
			mmap(NULL, CHUNK_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, account.fd, end);

		if (chunk == MAP_FAILED)
			return errno;
		account.chunk = chunk;
	}
	account.allocated += GROWTH_ENTRIES;
	return 0;
}

static void write_header(struct account_header *header, const struct settings *settings)
{
	char *command_line = self_command_line();

	header->pid = account.pid;
	header->pid_namespace = self_pid_namespace();
	header->start_ns = clock_now_ns();
	header->has_rank = settings_rank(&header->rank);
	self_program(header->program);
	(void)snprintf(header->command_line, sizeof(header->command_line), "%s",
	               command_line ? command_line : "");
	free(command_line);
	header->device_count = settings->device_count;
	for (unsigned i = 0; i < settings->device_count; i++)
		memcpy(header->devices[i], settings->devices[i].name, DEVICE_NAME_SIZE);
	header->magic = ACCOUNT_MAGIC;
}

/* It takes no lock: exit() may come from a signal handler that interrupted us. */
static void record_ending(enum account_ending ending, int number)
{
	if (account.header && account.pid == getpid()) {
		account.header->ending_number = number;
		account.header->ending = ending;
	}
}

static void record_exit(int status, void *unused)
{
	record_ending(ENDING_EXIT, status & 0xff);
}

void account_signal(int number)
{
	record_ending(ENDING_SIGNAL, number);
}

__attribute__((destructor)) static void remove_at_exit(void)
{
	if (account.header && account.pid == getpid() && !handover_is_likely())
		account_file_remove(account.path);
}

static void after_fork_in_child(void)
{
	pthread_mutex_init(&lock, NULL);
}

/* The mappings stay, since the parent's objects point into them. */
static void disown(void)
{
	if (account.header && has_descriptor())
		handover_disown(account.fd);
	parents = account;
	memset(&account, 0, sizeof(account));
}

static void claim(void)
{
	account = parents;
	if (!account.header)
		return;
	account.pid = account.header->pid = getpid();
	account.header->ending = ENDING_UNKNOWN;

	int error = account_file_hold(account.path, account.fd);

	if (error)
		log_line("cannot lock %s: %s", account.path, strerror(error));
}

__attribute__((constructor)) static void watch_forks(void)
{
	fork_watch(FORK_ACCOUNT, (struct fork_handlers){ .in_child = after_fork_in_child,
	                                                 .disown = disown,
	                                                 .claim = claim });
}

static void watch_exit(void)
{
	on_exit(record_exit, NULL);
}

static int create_file(const char *folder)
{
	struct stat status;
	int error = account_file_create(folder, account.path, &account.fd);

	if (error)
		return error;
	account.inode = fstat(account.fd, &status) == 0 ? status.st_ino : 0;
	error = grow();
	if (error) {
		account_file_remove(account.path);
		close(account.fd);
	}
	return error;
}

static int start(void)
{
	_Static_assert(ACCOUNT_HEADER_ENTRIES < GROWTH_ENTRIES, "the header is allocated at once");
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
	account.pid = account.creator = getpid();
	account.used = ACCOUNT_HEADER_ENTRIES;
	account.header = (struct account_header *)account.chunk;
	write_header(account.header, settings);
	return 0;
}

int account_start(const char **path)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch_exit);

	int cancel = lock_uncancellably(&lock);
	int error = account.header ? 0 : start();

	unlock_and_restore(&lock, cancel);
	*path = account.path;
	return error;
}

/* Returns a zeroed entry, which readers ignore until it is given a use, or NULL. */
static struct account_entry *take_entry(unsigned device, unsigned kind)
{
	struct account_entry *entry = account.free_entries;
	int error = entry || account.used < account.allocated ? 0 : grow();

	if (error) {
		if (!account.has_complained)
			log_line("cannot extend %s: %s", account.path, strerror(error));
		account.has_complained = true;
		return NULL;
	}
	if (entry)
		account.free_entries = entry->next_free;
	else
		entry = &account.chunk[account.used++ % CHUNK_ENTRIES];
	memset(entry, 0, sizeof(*entry));
	entry->device = (uint8_t)device;
	entry->kind = (uint8_t)kind;
	entry->owner = account.creator;
	return entry;
}

static void free_entry(struct account_entry *entry)
{
	entry->use = ENTRY_FREE;
	entry->next_free = account.free_entries;
	account.free_entries = entry;
}

struct ledger *account_open(const struct device_spec *device, enum account_kind kind)
{
	const char *path;

	if (account_start(&path))
		return NULL;

	int cancel = lock_uncancellably(&lock);
	struct account_entry *entry = take_entry(device->index, kind);

	if (entry) {
		entry->count = 1;
		entry->use = ENTRY_OBJECT;
	}
	unlock_and_restore(&lock, cancel);
	return entry ? &entry->ledger : NULL;
}

static void add_totals(struct wr_totals *sum, const struct wr_totals *totals)
{
	ledger_add(&sum->posted, totals->posted);
	for (unsigned fate = 0; fate < FATE_COUNT; fate++)
		ledger_add(&sum->fates[fate], totals->fates[fate]);
}

static void retire(struct account_entry *entry)
{
	struct account_entry **sum = &account.object_sums[entry->device][entry->kind];

	if (!entry->ledger.number) {
		free_entry(entry);
	} else if (account.destroyed_listed < ACCOUNT_MAX_LISTED) {
		account.destroyed_listed++;
		entry->use = ENTRY_DESTROYED;
	} else if (!*sum) {
		*sum = entry;
		entry->use = ENTRY_OBJECT_SUM;
	} else {
		add_totals(&(*sum)->ledger.sends, &entry->ledger.sends);
		add_totals(&(*sum)->ledger.receives, &entry->ledger.receives);
		(*sum)->count++;
		free_entry(entry);
	}
}

void account_close(struct ledger *ledger)
{
	struct account_entry *entry = container_of(ledger, struct account_entry, ledger);
	int cancel = lock_uncancellably(&lock);

	if (entry->owner == account.creator)
		retire(entry);
	unlock_and_restore(&lock, cancel);
}

static struct account_entry *note(enum entry_use use, unsigned device, unsigned kind,
                                  uint64_t subject)
{
	struct account_entry *entry = account.header ? take_entry(device, kind) : NULL;

	if (entry) {
		entry->time_ns = clock_now_ns();
		entry->subject = subject;
		entry->count = use != ENTRY_FAULT;
		entry->use = (unsigned char)use;
	}
	return entry;
}

void account_event(const struct device_spec *device, int type, uint32_t number)
{
	unsigned kind = min_u32((uint32_t)type, EVENT_TYPES - 1);
	struct account_entry **sum = &account.event_sums[device->index][kind];
	int cancel = lock_uncancellably(&lock);

	if (account.events_listed < ACCOUNT_MAX_LISTED)
		account.events_listed += note(ENTRY_EVENT, device->index, kind, number) != NULL;
	else if (*sum)
		(*sum)->count++;
	else
		*sum = note(ENTRY_EVENT_SUM, device->index, kind, 0);
	unlock_and_restore(&lock, cancel);
}

_Atomic uint64_t *account_fault(uint64_t key)
{
	struct account_entry *entry = NULL;
	int cancel = lock_uncancellably(&lock);

	if (account.faults_listed < ACCOUNT_MAX_LISTED)
		entry = note(ENTRY_FAULT, 0, 0, key);
	account.faults_listed += entry != NULL;
	unlock_and_restore(&lock, cancel);
	return entry ? &entry->count : NULL;
}

struct account_header *account_header(void)
{
	return account.header;
}

struct account_entry *account_take(const struct device_spec *device, unsigned kind)
{
	int cancel = lock_uncancellably(&lock);
	struct account_entry *entry =
		account.header ? take_entry(device ? device->index : 0, kind) : NULL;

	unlock_and_restore(&lock, cancel);
	return entry;
}

void account_give_back(struct account_entry *entry)
{
	int cancel = lock_uncancellably(&lock);

	if (entry && entry->owner == account.creator)
		free_entry(entry);
	unlock_and_restore(&lock, cancel);
}

struct account_entry *account_take_wait(enum wait_kind kind, const char *verb, int fd)
{
	struct account_entry *entry = account_take(NULL, kind);

	if (entry) {
		entry->wait.fd = fd;
		(void)snprintf(entry->wait.verb, sizeof(entry->wait.verb), "%s", verb);
		entry->use = ENTRY_WAIT;
	}
	return entry;
}

int account_copy_own(struct account_copy *copy)
{
	if (!account.header || !has_descriptor())
		return EBADF;
	return account_file_copy(&(struct account_visit){ .fd = account.fd, .is_alive = true },
	                         copy);
}
