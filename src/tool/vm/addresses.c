/* Reserves an address by a lock on one byte of a file in the fabric folder. */
#include "tool/vm/addresses.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "fabric/folder.h"
#include "os/log.h"

static int lock_address(int fd, const struct gid *gid)
{
	struct flock byte = { .l_type = F_WRLCK,
		              .l_start = (off_t)(text_hash(gid, sizeof(*gid)) >> 2),
		              .l_len = 1 };

	return fcntl(fd, F_SETLK, &byte) == 0 ? 0 : errno;
}

int addresses_reserve(const struct device_spec *device, const char *fabric_folder)
{
	char path[PATH_MAX];
	int error = format_path(path, "%s/guests", fabric_folder);
	int fd = error ? -1 : open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	if (!error && fd < 0)
		error = errno;
	/* The folder keeps other users out. This lets root and its owner share the file. */
	if (!error)
		(void)fchmod(fd, 0666);
	for (unsigned i = 0; !error && i < device->given_gid_count; i++)
		error = lock_address(fd, &device->gids[i]);
	if (error == EAGAIN)
		log_line("another guest on this fabric has the same address; give this one its own "
		         "--device NAME,addr=IP or its own --fabric");
	else if (error)
		log_line("cannot lock %s/guests: %s", fabric_folder, strerror(error));
	return error;
}
