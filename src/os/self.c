/* Reads this process's executable and command line from /proc. */
#include "os/self.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/streams.h"
#include "util/base.h"

/*
 * /proc/self is the main thread, and says nothing once that has called pthread_exit(). It comes
 * first here because valgrind and qemu-user answer only that path for the program that they run.
 */
bool self_executable(char path[PATH_MAX])
{
	ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - 1);

	if (length <= 0)
		length = readlink("/proc/thread-self/exe", path, PATH_MAX - 1);
	path[length > 0 ? length : 0] = '\0';
	return length > 0;
}

void self_program_name(char name[NAME_MAX + 1])
{
	char path[PATH_MAX];
	const char *slash = self_executable(path) ? strrchr(path, '/') : NULL;

	(void)snprintf(name, NAME_MAX + 1, "%s", slash ? slash + 1 : program_invocation_short_name);
}

static char *read_command_line(const char *path)
{
	FILE *in = AVOIDING_STDIO(fopen(path, "re"));
	char *line = NULL;
	size_t length = 0;
	FILE *out = in ? open_memstream(&line, &length) : NULL;

	for (int letter; out && (letter = getc(in)) != EOF;)
		(void)putc(letter ? letter : ' ', out);
	if (out)
		(void)fclose(out);
	if (in)
		(void)fclose(in);
	while (line && length > 0 && line[length - 1] == ' ')
		line[--length] = '\0';
	return line;
}

/* Tries /proc/self before /proc/thread-self, for the same reason as self_executable(). */
char *self_command_line(void)
{
	char *line = read_command_line("/proc/self/cmdline");

	if (line && *line)
		return line;
	free(line);
	return read_command_line("/proc/thread-self/cmdline");
}

bool self_expand_path(const char *pattern, char path[PATH_MAX])
{
	size_t length = 0;

	for (; *pattern && length < PATH_MAX - sizeof("4294967295"); pattern++) {
		if (pattern[0] == '%' && pattern[1] == 'p')
			length += (size_t)sprintf(path + length, "%d", getpid());
		else
			path[length++] = *pattern;
		if (pattern[0] == '%' && (pattern[1] == 'p' || pattern[1] == '%'))
			pattern++;
	}
	path[length] = '\0';
	return !*pattern;
}

uint64_t self_pid_namespace(void)
{
	struct stat status;

	return stat("/proc/thread-self/ns/pid", &status) == 0 ? status.st_ino : 0;
}
