/* Builds QEMU's command line, and starts and ends its process. */
#include "tool/vm/qemu.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tool/common/child.h"
#include "tool/common/memory.h"
#include "tool/vm/capture.h"

void qemu_add_word(struct qemu *qemu, const char *word)
{
	char *copy = word ? memory_or_exit(strdup(word)) : NULL;

	APPEND(qemu->arguments, qemu->argument_count, copy);
}

void qemu_add(struct qemu *qemu, const char *option, const char *value_format, ...)
{
	va_list arguments;
	char *value;

	va_start(arguments, value_format);
	value = memory_or_exit(vasprintf(&value, value_format, arguments) < 0 ? NULL : value);
	va_end(arguments);
	qemu_add_word(qemu, option);
	APPEND(qemu->arguments, qemu->argument_count, value);
}

void qemu_inherit(struct qemu *qemu, int fd)
{
	APPEND(qemu->inherited_fds, qemu->inherited_fd_count, fd);
}

int qemu_open_socket(struct qemu *qemu, int *for_qemu)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
		return -1;
	qemu_inherit(qemu, *for_qemu = pair[1]);
	return pair[0];
}

/* The list of all devices would have QEMU load every module that it has. */
int qemu_has_device(const struct qemu *qemu, const char *name, bool *has_it)
{
	char *program = qemu->arguments[0];
	struct capture capture = { 0 };
	char question[64];

	(void)snprintf(question, sizeof(question), "%s,help", name);

	int error = capture_run(&capture, (char *[]){ program, "-device", question, NULL });

	if (error) {
		log_line("cannot run QEMU, '%s': %s%s", program, strerror(error),
		         error == ENOENT ? "; Debian has it in qemu-system-x86" : "");
	} else if (capture.status != 0) {
		log_line("'%s -device %s' failed with status %d: %.*s", program, question,
		         capture.status, (int)strcspn(capture.errors, "\n"), capture.errors);
		error = EINVAL;
	}
	*has_it = strstr(capture.output, " options:");
	capture_free(&capture);
	return error;
}

static void close_inherited_fds(struct qemu *qemu)
{
	while (qemu->inherited_fd_count)
		close(qemu->inherited_fds[--qemu->inherited_fd_count]);
}

/* Runs in the child, and returns only if it fails. */
static int execute(const struct qemu *qemu, int output, pid_t parent)
{
	prctl(PR_SET_PDEATHSIG, output < 0 ? SIGTERM : SIGKILL);
	if (getppid() != parent)
		return EXIT_OWN_FAILURE;
	for (unsigned i = 0; i < qemu->inherited_fd_count; i++)
		fcntl(qemu->inherited_fds[i], F_SETFD, 0);
	if (output >= 0) {
		/* The terminal's signals are for us, and QEMU then ends because we do. */
		setsid();
		dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
		dup2(output, STDOUT_FILENO);
		dup2(output, STDERR_FILENO);
	}
	return child_exec(qemu->arguments);
}

int qemu_start(struct qemu *qemu, int output)
{
	pid_t parent = getpid();

	qemu_add_word(qemu, NULL);

	pid_t child = fork();
	int error = child < 0 ? errno : 0;

	if (child == 0)
		_exit(execute(qemu, output, parent));
	close_inherited_fds(qemu);
	if (error)
		log_line("cannot start QEMU: %s", strerror(error));
	else
		qemu->pid = child;
	return error;
}

int qemu_wait(struct qemu *qemu)
{
	int wait_status = W_EXITCODE(EXIT_OWN_FAILURE, 0);

	waitpid(qemu->pid, &wait_status, 0);
	qemu->pid = 0;
	return wait_status;
}

void qemu_free(struct qemu *qemu)
{
	if (qemu->pid && kill(qemu->pid, SIGKILL) == 0)
		qemu_wait(qemu);
	close_inherited_fds(qemu);
	for (unsigned i = 0; i < qemu->argument_count; i++)
		free(qemu->arguments[i]);
	free(qemu->arguments);
	free(qemu->inherited_fds);
}
