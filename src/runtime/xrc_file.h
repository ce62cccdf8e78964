/*
 * The file that names an XRC domain. A domain lives in one process, so that process claims the file
 * for its device, and every other process on the fabric can find that out. A claim is a lock on one
 * byte of a file in the fabric's folder, and ends when its process does.
 */
#pragma once

#include <sys/stat.h>

#include "config/settings.h"

struct xrc_file {
	dev_t filesystem;
	ino_t inode;
	int path_fd; /* keeps the inode's number from going to another file */
	int lock_fd;
};

/* `status` is that of `fd`. Returns 0, EBUSY if another process has the claim, or another errno. */
int xrc_file_claim(struct xrc_file *file, const struct device_spec *spec, int fd,
                   const struct stat *status);
void xrc_file_release(const struct xrc_file *file);

static inline bool xrc_file_is(const struct xrc_file *file, const struct stat *status)
{
	return file->filesystem == status->st_dev && file->inode == status->st_ino;
}
