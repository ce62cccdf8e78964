/* Writes log lines to stderr or to the log file. */
#include "os/log.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/self.h"
#include "os/streams.h"

static const char *_Atomic file_pattern;

void log_to_file(const char *pattern)
{
	if (pattern && !file_pattern)
		file_pattern = strdup(pattern);
}

/*
 * Lines are rare, so the file is opened for each one and takes none of the program's descriptors in
 * between.
 */
static bool write_to_file(const char *line, size_t length)
{
	char path[PATH_MAX];

	if (!file_pattern || !self_expand_path(file_pattern, path))
		return false;

	long fd = FD_AVOIDING_STDIO(
		syscall(SYS_openat, AT_FDCWD, path,
	                O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY | O_NONBLOCK | O_CLOEXEC, 0666));
	bool written = fd >= 0 && syscall(SYS_write, fd, line, length) > 0;

	if (fd >= 0)
		syscall(SYS_close, fd);
	return written;
}

/* If stderr is a pipe whose reader has gone, our line must not cost the program a SIGPIPE. */
static void write_to_stderr(const char *line, size_t length)
{
	sigset_t broken_pipe;
	sigset_t previous;
	sigset_t pending;

	sigemptyset(&broken_pipe);
	sigaddset(&broken_pipe, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &broken_pipe, &previous);
	sigpending(&pending);
	/* Raw calls, since libc's are cancellation points and the caller may hold a lock. */
	if (syscall(SYS_write, STDERR_FILENO, line, length) < 0 && errno == EPIPE &&
	    !sigismember(&pending, SIGPIPE))
		syscall(SYS_rt_sigtimedwait, &broken_pipe, NULL, &(struct timespec){ 0 }, NSIG / 8);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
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
	if (!write_to_file(line, length))
		write_to_stderr(line, length);
	errno = saved_errno;
}
