/* Writes the entries of a cpio archive. */
#include "tool/vm/cpio.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os/log.h"

enum {
	MAX_ARCHIVE_MIB = 512 /* QEMU must fit it below the 32-bit PCI hole */
};

static void write_padded(FILE *stream, const void *data, size_t length)
{
	if (length)
		(void)fwrite(data, 1, length, stream);
	(void)fwrite("\0\0\0", 1, (size_t)-ftell(stream) % 4, stream);
}

void cpio_add(struct cpio *cpio, const char *name, mode_t mode, const void *data, size_t length)
{
	/* Inode, mode, user, group, links, time, size, two devices, name's size, checksum. */
	(void)fprintf(cpio->stream, "070701%08x%08x%016x%08x%08x%08zx%032x%08zx%08x",
	              ++cpio->entry_count, mode, 0, 1, 0, length, 0, strlen(name) + 1, 0);
	write_padded(cpio->stream, name, strlen(name) + 1);
	write_padded(cpio->stream, data, length);
}

void cpio_add_text(struct cpio *cpio, const char *name, mode_t mode, const char *text)
{
	cpio_add(cpio, name, mode, text, strlen(text));
}

static int copy_file(struct cpio *cpio, const char *name, int fd)
{
	struct stat status;

	if (fstat(fd, &status) != 0)
		return errno;
	if (!S_ISREG(status.st_mode))
		return S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
	if (ftell(cpio->stream) + status.st_size > (off_t)MAX_ARCHIVE_MIB << 20)
		return EFBIG;

	size_t length = (size_t)status.st_size;
	void *data = length ? mmap(NULL, length, PROT_READ, MAP_PRIVATE, fd, 0) : NULL;

	if (data == MAP_FAILED)
		return errno;
	cpio_add(cpio, name, status.st_mode, data, length);
	if (data)
		munmap(data, length);
	return 0;
}

int cpio_add_file(struct cpio *cpio, const char *name, const char *path)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	int error = fd < 0 ? errno : copy_file(cpio, name, fd);

	if (fd >= 0)
		close(fd);
	if (error == EFBIG)
		log_line(
			"the guest's files are kept in its memory, and with %s they pass the limit "
			"of %d MiB",
			path, MAX_ARCHIVE_MIB);
	else if (error)
		log_line("cannot copy %s into the guest: %s", path, strerror(error));
	return error;
}

void cpio_finish(struct cpio *cpio)
{
	cpio_add(cpio, "TRAILER!!!", 0, NULL, 0);
}
