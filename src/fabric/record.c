#include "fabric/record.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "util/base.h"
#include "util/log.h"
#include "util/settings.h"

#define RECORD_PREFIX "run-"
#define RECORD_MAGIC UINT32_C(0x534e5201) /* "SNR", then the version of the layout */

struct record_slot {
	uint64_t rule_hash;
	_Atomic uint64_t firings;
};

struct record_file {
	uint32_t magic;
	uint32_t count;
	struct record_slot slots[RECORD_MAX_RULES];
};

static struct record_slot *find_slot(struct record_file *file, const char *rule)
{
	uint64_t hash = text_hash(rule, strlen(rule));
	uint32_t count = min_u32(file->count, RECORD_MAX_RULES);

	for (uint32_t i = 0; i < count; i++) {
		if (file->slots[i].rule_hash == hash)
			return &file->slots[i];
	}
	return NULL;
}

static int map_file(int fd, struct record_file **file)
{
	*file = mmap(NULL, sizeof(**file), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	return *file == MAP_FAILED ? errno : 0;
}

static void remove_abandoned(const char *folder)
{
	DIR *entries = opendir(folder);

	if (!entries)
		return;
	for (const struct dirent *entry; (entry = readdir(entries));) {
		if (strncmp(entry->d_name, RECORD_PREFIX, strlen(RECORD_PREFIX)) != 0)
			continue;

		int fd = openat(dirfd(entries), entry->d_name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
		uint32_t magic;

		if (fd < 0)
			continue;
		/* A record gets its magic only once it is locked, so a new one is safe. */
		if (read(fd, &magic, sizeof(magic)) == sizeof(magic) && magic == RECORD_MAGIC &&
		    flock(fd, LOCK_EX | LOCK_NB) == 0)
			unlinkat(dirfd(entries), entry->d_name, 0);
		close(fd);
	}
	closedir(entries);
}

static int create_file(struct record *record)
{
	int fd = mkostemp(record->path, O_CLOEXEC);

	if (fd < 0)
		return errno;
	/* Never the number of a standard stream that we were started without. */
	record->fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

	int error = record->fd < 0 || flock(fd, LOCK_EX) != 0 ? errno : 0;

	/* Allocated now, or a full file system would raise SIGBUS in the program. */
	if (!error)
		error = posix_fallocate(fd, 0, sizeof(*record->file));
	if (!error)
		error = map_file(fd, &record->file);
	close(fd);
	if (error) {
		unlink(record->path);
		if (record->fd >= 0)
			close(record->fd);
	}
	return error;
}

int record_create(struct record *record, const char *folder)
{
	remove_abandoned(folder);

	int error = fabric_path(record->path, "%s/" RECORD_PREFIX "XXXXXX", folder);

	if (!error)
		error = create_file(record);
	if (error) {
		log_line("cannot create a file in the fabric folder %s: %s", folder,
		         strerror(error));
		return error;
	}
	record->file->magic = RECORD_MAGIC;
	return 0;
}

void record_add_rule(struct record *record, const char *rule)
{
	record->file->slots[record->file->count++].rule_hash = text_hash(rule, strlen(rule));
}

uint64_t record_firings(const struct record *record, const char *rule)
{
	struct record_slot *slot = find_slot(record->file, rule);

	return slot ? atomic_load(&slot->firings) : 0;
}

void record_remove(struct record *record)
{
	unlink(record->path);
	munmap(record->file, sizeof(*record->file));
	close(record->fd);
}

static int open_file(const char *path, struct record_file **file)
{
	struct stat status;
	int fd = open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
	int error = EPROTO;

	if (fd < 0)
		return errno;
	if (fstat(fd, &status) == 0 && status.st_size == sizeof(**file))
		error = map_file(fd, file);
	close(fd);
	if (!error && (*file)->magic != RECORD_MAGIC) {
		munmap(*file, sizeof(**file));
		return EPROTO;
	}
	return error;
}

static void add_to_set(struct record_set *set, const char *path)
{
	int error = EOVERFLOW;

	if (set->count < RECORD_MAX_NESTING)
		error = open_file(path, &set->files[set->count]);
	if (!error)
		set->count++;
	else if (error != ENOENT)
		log_line("faults in process %d will not be counted in %s: %s", getpid(), path,
		         error == EPROTO ? "it is from another version" : strerror(error));
}

void record_set_open(struct record_set *set)
{
	const char *list = settings_variable(VARIABLE_RECORDS);
	char path[PATH_MAX];

	set->count = 0;
	while (list && *list) {
		size_t length = strcspn(list, ";");

		if (fabric_path(path, "%.*s", (int)length, list) == 0)
			add_to_set(set, path);
		list += length + (list[length] == ';');
	}
}

bool record_set_has_rule(const struct record_set *set, const char *rule)
{
	for (unsigned i = 0; i < set->count; i++) {
		if (find_slot(set->files[i], rule))
			return true;
	}
	return false;
}

bool record_set_count_firing(const struct record_set *set, const char *rule)
{
	bool fired_before = false;

	for (unsigned i = 0; i < set->count; i++) {
		struct record_slot *slot = find_slot(set->files[i], rule);

		if (slot && atomic_fetch_add(&slot->firings, 1) > 0)
			fired_before = true;
	}
	return fired_before;
}
