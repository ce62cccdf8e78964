#include "util/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

void log_line(const char *format, ...)
{
	int saved_errno = errno;
	char line[1024] = "shadownic: ";
	size_t length = strlen(line);
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(line + length, sizeof(line) - length, format, arguments);
	va_end(arguments);
	length = strlen(line);
	line[length++] = '\n';
	/* Not write(), which is a cancellation point: the caller may hold a lock. */
	syscall(SYS_write, STDERR_FILENO, line, length);
	errno = saved_errno;
}
