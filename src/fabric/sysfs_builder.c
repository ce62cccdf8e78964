/* Writes the files of a tree that stands in for sysfs. See sysfs_builder.h. */
#include "fabric/sysfs_builder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "os/streams.h"

enum {
	MAX_TEXT = 4096 /* as in sysfs */
};

/* Formats the arguments that follow `format` into the array `text`. */
#define FORMAT_INTO(text, format)                                       \
	do {                                                            \
		va_list arguments;                                      \
                                                                        \
		va_start(arguments, format);                            \
		(void)vsnprintf(text, sizeof(text), format, arguments); \
		va_end(arguments);                                      \
	} while (0)

void sysfs_enter(struct sysfs_builder *builder, const char *format, ...)
{
	char relative[256];

	FORMAT_INTO(relative, format);
	if (!builder->error)
		builder->error = format_path(builder->folder, "%s/%s/", builder->root, relative);
	if (builder->error)
		return;
	for (char *slash = builder->folder + strlen(builder->root);
	     (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		if (mkdir(builder->folder, 0755) != 0 && errno != EEXIST && !builder->error)
			builder->error = errno;
		*slash = '/';
	}
}

static bool path_in_folder(struct sysfs_builder *builder, const char *name, char path[PATH_MAX])
{
	if (!builder->error)
		builder->error = format_path(path, "%s%s", builder->folder, name);
	return !builder->error;
}

static void create_file(struct sysfs_builder *builder, const char *name, mode_t mode,
                        const void *bytes, size_t count)
{
	char path[PATH_MAX];

	if (!path_in_folder(builder, name, path))
		return;

	int fd = FD_AVOIDING_STDIO(open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
	ssize_t written = fd < 0 ? -1 : write(fd, bytes, count);

	if (written != (ssize_t)count)
		builder->error = written < 0 ? errno : ENOSPC;
	if (fd >= 0)
		close(fd);
}

void sysfs_put_bytes(struct sysfs_builder *builder, const char *name, const void *bytes,
                     size_t count)
{
	create_file(builder, name, 0444, bytes, count);
}

void sysfs_put_updatable(struct sysfs_builder *builder, const char *name, const char *text)
{
	create_file(builder, name, 0644, text, strlen(text));
}

void sysfs_put(struct sysfs_builder *builder, const char *name, const char *format, ...)
{
	char text[MAX_TEXT];

	FORMAT_INTO(text, format);

	size_t length = strlen(text);

	text[length] = '\n';
	sysfs_put_bytes(builder, name, text, length + 1);
}

void sysfs_link(struct sysfs_builder *builder, const char *name, const char *format, ...)
{
	char target[256];
	char path[PATH_MAX];

	FORMAT_INTO(target, format);
	if (path_in_folder(builder, name, path) && symlink(target, path) != 0)
		builder->error = errno;
}
