/*
 * Writes the file of MADs that end this process's remote connections if it dies, and reads the
 * files of dead processes. See exit_mads.h.
 */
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

/* The file is an array of these. The first holds the blocked peers. */
union entry {
	struct exit_mad exit_mad;
	struct blocked_peers blocked_peers;
};

static int write_entry(const struct exit_mad_file *exit_mad_file, uint32_t index,
                       const union entry *entry)
{
	ssize_t written =
		pwrite(exit_mad_file->fd, entry, sizeof(*entry), (off_t)(index * sizeof(*entry)));

	return written == sizeof(*entry) ? 0 : written < 0 ? errno : ENOSPC;
}

void exit_mad_file_set_blocked(struct exit_mad_file *exit_mad_file,
                               const struct blocked_peers *blocked_peers)
{
	union entry entry = { 0 };

	entry.blocked_peers = exit_mad_file->blocked_peers = *blocked_peers;
	if (exit_mad_file->has_file)
		(void)write_entry(exit_mad_file, 0, &entry);
}

/* Nobody else looks at the lock while the file is empty. */
static int create_file(struct exit_mad_file *exit_mad_file, const char *folder)
{
	int error = format_path(exit_mad_file->path, "%s/XXXXXX", folder);

	if (error)
		return error;
	exit_mad_file->fd = FD_AVOIDING_STDIO(mkostemp(exit_mad_file->path, O_CLOEXEC));
	if (exit_mad_file->fd < 0)
		return errno;
	exit_mad_file->has_file = true;
	(void)flock(exit_mad_file->fd, LOCK_EX | LOCK_NB);
	exit_mad_file_set_blocked(exit_mad_file, &exit_mad_file->blocked_peers);
	return 0;
}

int exit_mad_file_set(struct exit_mad_file *exit_mad_file, const char *folder, uint32_t *entry,
                      const struct exit_mad *exit_mad)
{
	union entry content = { 0 };
	int error = exit_mad_file->has_file ? 0 : create_file(exit_mad_file, folder);

	if (exit_mad)
		content.exit_mad = *exit_mad;
	if (!error && !*entry)
		error = id_pool_take_up_to(&exit_mad_file->entries, COMM_ID_SERIALS, entry);
	if (error)
		return error;
	error = write_entry(exit_mad_file, *entry, &content);
	if (!exit_mad) {
		id_pool_give_back(&exit_mad_file->entries, *entry);
		*entry = 0;
	}
	return error;
}

void exit_mad_file_close(struct exit_mad_file *exit_mad_file)
{
	if (exit_mad_file->has_file)
		unlink(exit_mad_file->path);
	exit_mad_file_disown(exit_mad_file);
	id_pool_destroy(&exit_mad_file->entries);
}

void exit_mad_file_disown(const struct exit_mad_file *exit_mad_file)
{
	if (exit_mad_file->has_file)
		close_unless_handover_pending(exit_mad_file->fd);
}

/* Moves the MADs that must be sent to the front of the array, and returns how many there are. */
static size_t read_exit_mads(int fd, struct exit_mad *exit_mads, size_t bytes)
{
	_Static_assert(sizeof(union entry) == sizeof(*exit_mads), "an entry is an exit MAD");
	ssize_t length = read(fd, exit_mads, bytes);
	struct blocked_peers blocked_peers;
	size_t count = 0;

	if (length < (ssize_t)sizeof(*exit_mads))
		return 0;
	memcpy(&blocked_peers, exit_mads, sizeof(blocked_peers));
	for (size_t i = 1; i < (size_t)length / sizeof(*exit_mads); i++)
		if (!gid_equal(&exit_mads[i].peer, &(struct gid){ 0 }) &&
		    !blocked_peers_covers(&blocked_peers, &exit_mads[i].peer))
			exit_mads[count++] = exit_mads[i];
	return count;
}

static bool lock_if_owner_died(int fd, struct stat *status)
{
	return fstat(fd, status) == 0 && status->st_size > 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 &&
	       fstat(fd, status) == 0 && status->st_nlink > 0;
}

unsigned exit_mad_files_send(const char *folder,
                             void (*send_mads)(const struct exit_mad *exit_mads, size_t count,
                                               void *context),
                             void *context)
{
	DIR *entries = AVOIDING_STDIO(opendir(folder));
	unsigned left = 0;

	for (const struct dirent *entry; entries && (entry = readdir(entries));) {
		int fd = entry->d_name[0] == '.'
		                 ? -1
		                 : FD_AVOIDING_STDIO(openat(dirfd(entries), entry->d_name,
		                                            O_RDONLY | O_CLOEXEC));
		struct stat status = { 0 };

		if (fd < 0)
			continue;

		struct exit_mad *exit_mads =
			lock_if_owner_died(fd, &status) ? malloc((size_t)status.st_size) : NULL;

		if (exit_mads) {
			send_mads(exit_mads, read_exit_mads(fd, exit_mads, (size_t)status.st_size),
			          context);
			unlinkat(dirfd(entries), entry->d_name, 0);
		}
		left += !exit_mads && status.st_size > 0;
		free(exit_mads);
		close(fd);
	}
	if (entries)
		closedir(entries);
	return left;
}
