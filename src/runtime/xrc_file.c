/* Claims the file that names an XRC domain. See xrc_file.h. */
#include "runtime/xrc_file.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "os/streams.h"
#include "util/text.h"

static int open_lock_file(int *fd)
{
	char folder[PATH_MAX];
	char path[PATH_MAX];
	int error = fabric_folder(settings_of_process()->fabric, folder);

	if (error || (error = format_path(path, "%s/xrc-domains", folder)))
		return error;
	*fd = FD_AVOIDING_STDIO(open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
	if (*fd < 0)
		return errno;
	/* The folder keeps other users out. This lets root and the folder's owner share the file.
	 */
	(void)fchmod(*fd, 0666);
	return 0;
}

static int lock_byte(const struct xrc_file *file, const struct device_spec *spec)
{
	uint64_t name[] = { spec->guid, file->filesystem, file->inode };
	struct flock byte = { .l_type = F_WRLCK,
		              .l_start = (off_t)(text_hash(name, sizeof(name)) % INT64_MAX),
		              .l_len = 1 };

	if (fcntl(file->lock_fd, F_OFD_SETLK, &byte) == 0)
		return 0;
	return errno == EAGAIN || errno == EACCES ? EBUSY : errno;
}

int xrc_file_claim(struct xrc_file *file, const struct device_spec *spec, int fd,
                   const struct stat *status)
{
	char path[PATH_MAX];

	*file = (struct xrc_file){ .filesystem = status->st_dev, .inode = status->st_ino };
	/* Closing a dup() of `fd` would drop the program's POSIX locks on the file. */
	(void)format_path(path, "/proc/thread-self/fd/%d", fd);
	file->path_fd = FD_AVOIDING_STDIO(open(path, O_PATH | O_CLOEXEC));
	if (file->path_fd < 0)
		return errno;

	int error = open_lock_file(&file->lock_fd);

	if (error)
		goto close_path;
	error = lock_byte(file, spec);
	if (error)
		goto close_lock_file;
	return 0;

close_lock_file:
	close(file->lock_fd);
close_path:
	close(file->path_fd);
	return error;
}

void xrc_file_release(const struct xrc_file *file)
{
	/* A forked child's copy of the descriptor would keep the lock after a close alone. */
	(void)fcntl(file->lock_fd, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK });
	close(file->lock_fd);
	close(file->path_fd);
}
