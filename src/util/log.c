#include "util/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/self.h"
#include "util/streams.h"

static const char *_Atomic file_pattern;

void log_to_file(const char *pattern)
{
	if (pattern && !file_pattern)
		file_pattern = strdup(pattern);
}

/* Lines are rare, so the file costs the program no descriptor in between. */
static bool write_to_file(const char *line, size_t length)
{
	char path[PATH_MAX];

	if (!file_pattern || !self_expand_path(file_pattern, path))
		return false;

	long fd = FD_ABOVE_STREAMS(
		syscall(SYS_openat, AT_FDCWD, path,
	                O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY | O_NONBLOCK | O_CLOEXEC, 0666));
	bool written = fd >= 0 && syscall(SYS_write, fd, line, length) > 0;

	if (fd >= 0)
		syscall(SYS_close, fd);
	return written;
}

void log_line(const char *format, ...)
{
	int saved_errno = errno;
	char line[1024] = "shadownic: ";
	size_t length = strlen(line);
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(line + length, sizeof(line) - length, format, arguments);
	va_end(arguments);
	/* A word that we quote must not end the line or move the cursor. */
	for (; line[length]; length++) {
		if ((unsigned char)line[length] < ' ' || line[length] == 0x7f)
			line[length] = '?';
	}
	line[length++] = '\n';
	/* Not write(), which is a cancellation point: the caller may hold a lock. */
	if (!write_to_file(line, length))
		syscall(SYS_write, STDERR_FILENO, line, length);
	errno = saved_errno;
}
