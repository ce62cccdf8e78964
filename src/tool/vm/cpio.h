/* Writes an initramfs: a cpio archive in the "newc" format, whose files belong to root. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>

/* The caller looks for errors in the stream at the end. */
struct cpio {
	FILE *stream;
	uint32_t entry_count;
};

/* The data of a symbolic link is its target. Linux lets a later entry replace an earlier one. */
void cpio_add(struct cpio *cpio, const char *name, mode_t mode, const void *data, size_t length);
void cpio_add_text(struct cpio *cpio, const char *name, mode_t mode, const char *text);

/* Copies a file of the host. Returns 0, or logs the error and returns an errno. */
int cpio_add_file(struct cpio *cpio, const char *name, const char *path);

void cpio_finish(struct cpio *cpio);
