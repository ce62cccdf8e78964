/* Runs a program with its output in two files in memory, which cannot fill up as pipes can. */
#include "tool/vm/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tool/common/memory.h"

static char *read_and_close(int fd)
{
	off_t length = lseek(fd, 0, SEEK_END);
	char *text = memory_or_exit(calloc(1, length > 0 ? (size_t)length + 1 : 1));

	if (length > 0 && pread(fd, text, (size_t)length, 0) < 0)
		*text = '\0';
	if (fd >= 0)
		close(fd);
	return text;
}

static int run(char *const *arguments, int output, int errors, int *status)
{
	posix_spawn_file_actions_t actions;
	int wait_status;
	pid_t child;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);

	int error = posix_spawnp(&child, arguments[0], &actions, NULL, arguments, environ);

	posix_spawn_file_actions_destroy(&actions);
	if (error)
		return error;
	if (waitpid(child, &wait_status, 0) < 0)
		return errno;
	*status = WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
	return 0;
}

int capture_run(struct capture *capture, char *const *arguments)
{
	int output = memfd_create("output", MFD_CLOEXEC);
	int errors = memfd_create("errors", MFD_CLOEXEC);
	int error =
		output < 0 || errors < 0 ? errno : run(arguments, output, errors, &capture->status);

	capture->output = read_and_close(output);
	capture->errors = read_and_close(errors);
	return error;
}

void capture_free(struct capture *capture)
{
	free(capture->output);
	free(capture->errors);
}
