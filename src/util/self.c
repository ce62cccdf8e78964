#include "util/self.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/base.h"
#include "util/clock.h"
#include "util/settings.h"

void self_program(char name[NAME_MAX + 1])
{
	char path[PATH_MAX] = "";
	const char *slash = NULL;

	if (readlink("/proc/self/exe", path, sizeof(path) - 1) > 0)
		slash = strrchr(path, '/');
	(void)snprintf(name, NAME_MAX + 1, "%s", slash ? slash + 1 : program_invocation_short_name);
}

char *self_command_line(void)
{
	FILE *in = fopen("/proc/self/cmdline", "re");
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

bool self_rank(uint32_t *rank)
{
	/* The innermost launcher first: torchrun and mpirun may both run inside a Slurm task. */
	static const char *const variables[] = {
		"RANK",      "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK",
		"PMIX_RANK", "SLURM_PROCID",
	};

	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		const char *value = settings_variable(variables[i]);
		uint64_t number;

		if (value && text_to_number(value, UINT32_MAX, &number)) {
			*rank = (uint32_t)number;
			return true;
		}
	}
	return false;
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

	return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

uint64_t self_random(void)
{
	uint64_t number;

	if (getrandom(&number, sizeof(number), GRND_NONBLOCK) != sizeof(number))
		number = clock_now_ns() ^ (uint64_t)getpid() << 40;
	return number;
}

int self_move_above_streams(int fd)
{
	if (fd < 0 || fd > STDERR_FILENO)
		return fd;

	int copy = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

	close(fd);
	return copy;
}
