/* Writes the files of a tree that stands in for sysfs. */
#pragma once

#include <limits.h>
#include <stddef.h>

/* Keeps the first error and does nothing after it, so that a list of files reads as a list. */
struct sysfs_builder {
	const char *root;
	char folder[PATH_MAX]; /* where files go; it ends in a slash */
	int error;
};

/* Moves to a folder under the root, creating each missing level. */
void sysfs_enter(struct sysfs_builder *builder, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

void sysfs_put_bytes(struct sysfs_builder *builder, const char *name, const void *bytes,
                     size_t count);

/* Writes a file that its owner can write again. */
void sysfs_put_updatable(struct sysfs_builder *builder, const char *name, const char *text);

/* Writes a text file, and ends it with a newline. */
void sysfs_put(struct sysfs_builder *builder, const char *name, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* Makes a symbolic link to the formatted path. */
void sysfs_link(struct sysfs_builder *builder, const char *name, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
