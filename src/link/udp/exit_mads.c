#include "link/udp/exit_mads.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "os/handover.h"
#include "os/streams.h"

/* The file is an array of these. The first holds the silence. */
union entry {
	struct farewell farewell;
	struct silence silence;
};

static int write_entry(const struct will *will, uint32_t index, const union entry *entry)
{
	ssize_t written = pwrite(will->fd, entry, sizeof(*entry), (off_t)(index * sizeof(*entry)));

	return written == sizeof(*entry) ? 0 : written < 0 ? errno : ENOSPC;
}

void will_set_silence(struct will *will, const struct silence *silence)
{
	union entry entry = { 0 };

	entry.silence = will->silence = *silence;
	if (will->has_file)
		(void)write_entry(will, 0, &entry);
}

/* Nobody else looks at the lock while the file is empty. */
static int create_file(struct will *will, const char *folder)
{
	int error = fabric_path(will->path, "%s/XXXXXX", folder);

	if (error)
		return error;
	will->fd = FD_ABOVE_STREAMS(mkostemp(will->path, O_CLOEXEC));
	if (will->fd < 0)
		return errno;
	will->has_file = true;
	(void)flock(will->fd, LOCK_EX | LOCK_NB);
	will_set_silence(will, &will->silence);
	return 0;
}

int will_set(struct will *will, const char *folder, uint32_t *entry,
             const struct farewell *farewell)
{
	union entry content = { 0 };
	int error = will->has_file ? 0 : create_file(will, folder);

	if (farewell)
		content.farewell = *farewell;
	if (!error && !*entry)
		error = id_pool_take_up_to(&will->entries, COMM_ID_SERIALS, entry);
	if (error)
		return error;
	error = write_entry(will, *entry, &content);
	if (!farewell) {
		id_pool_give_back(&will->entries, *entry);
		*entry = 0;
	}
	return error;
}

void will_close(struct will *will)
{
	if (will->has_file)
		unlink(will->path);
	will_disown(will);
	id_pool_destroy(&will->entries);
}

void will_disown(const struct will *will)
{
	if (will->has_file)
		handover_disown(will->fd);
}

/* Returns how many are owed, and leaves them at the front. */
static size_t read_farewells(int fd, struct farewell *farewells, size_t bytes)
{
	_Static_assert(sizeof(union entry) == sizeof(*farewells), "an entry is a farewell");
	ssize_t length = read(fd, farewells, bytes);
	struct silence silence;
	size_t count = 0;

	if (length < (ssize_t)sizeof(*farewells))
		return 0;
	memcpy(&silence, farewells, sizeof(silence));
	for (size_t i = 1; i < (size_t)length / sizeof(*farewells); i++)
		if (!gid_equal(&farewells[i].peer, &(struct gid){ 0 }) &&
		    !silence_covers(&silence, &farewells[i].peer))
			farewells[count++] = farewells[i];
	return count;
}

static bool is_due(int fd, struct stat *status)
{
	return fstat(fd, status) == 0 && status->st_size > 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 &&
	       fstat(fd, status) == 0 && status->st_nlink > 0;
}

unsigned wills_execute(const char *folder,
                       void (*execute)(const struct farewell *farewells, size_t count,
                                       void *context),
                       void *context)
{
	DIR *entries = ABOVE_STREAMS(opendir(folder));
	unsigned left = 0;

	for (const struct dirent *entry; entries && (entry = readdir(entries));) {
		int fd = entry->d_name[0] == '.'
		                 ? -1
		                 : FD_ABOVE_STREAMS(openat(dirfd(entries), entry->d_name,
		                                           O_RDONLY | O_CLOEXEC));
		struct stat status = { 0 };

		if (fd < 0)
			continue;

		struct farewell *farewells =
			is_due(fd, &status) ? malloc((size_t)status.st_size) : NULL;

		if (farewells) {
			execute(farewells, read_farewells(fd, farewells, (size_t)status.st_size),
			        context);
			unlinkat(dirfd(entries), entry->d_name, 0);
		}
		left += !farewells && status.st_size > 0;
		free(farewells);
		close(fd);
	}
	if (entries)
		closedir(entries);
	return left;
}
