/*
 * Runs a command with a time limit, so that the program sees no child and no SIGCHLD. The command
 * is therefore a grandchild.
 *
 * System calls are raw here: after a bare fork, libc and the sanitizers are in no known state.
 */
#include "os/subprocess.h"

#include <errno.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/*
 * Forks without running fork handlers. The program's wait() sees the child only if it has an exit
 * signal.
 */
static pid_t bare_fork(int exit_signal)
{
	return (pid_t)syscall(SYS_clone, exit_signal, 0, 0, 0, 0);
}

static int wait_for(pid_t child)
{
	int status = 0;

	if (child < 0)
		return SUBPROCESS_FAILED;
	while (syscall(SYS_wait4, child, &status, __WALL, NULL) < 0)
		if (errno != EINTR)
			return SUBPROCESS_FAILED;
	return WIFEXITED(status) ? WEXITSTATUS(status) : SUBPROCESS_FAILED;
}

/* In the child, with every signal blocked. */
static int supervise(char **arguments, unsigned limit_s)
{
	/* The kernel's own struct sigaction (handler, flags, restorer, mask) and signal set. */
	const uint64_t default_action[4] = { (uintptr_t)SIG_DFL, SA_NOCLDSTOP };
	const uint64_t child_ended = UINT64_C(1) << (SIGCHLD - 1);
	const struct timespec limit = { .tv_sec = limit_s };

	syscall(SYS_rt_sigaction, SIGCHLD, default_action, NULL, sizeof(child_ended));
	syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0);

	pid_t command = bare_fork(SIGCHLD);

	if (command == 0)
		syscall(SYS_execve, arguments[0], arguments, (char *[]){ NULL });
	if (command <= 0)
		return SUBPROCESS_FAILED;
	while (syscall(SYS_rt_sigtimedwait, &child_ended, NULL, &limit, sizeof(child_ended)) < 0) {
		if (errno == EINTR)
			continue;
		syscall(SYS_kill, command, SIGKILL);
		return SUBPROCESS_TIMED_OUT;
	}
	return wait_for(command);
}

/*
 * After execve(), a child sends SIGCHLD whatever its exit signal was. So the command is a
 * grandchild.
 */
int subprocess_run(char **arguments, unsigned limit_s)
{
	uint64_t all = UINT64_MAX;
	uint64_t blocked;

	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &blocked, sizeof(all));

	pid_t child = bare_fork(0);

	if (child == 0)
		syscall(SYS_exit_group, supervise(arguments, limit_s));
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, NULL, sizeof(blocked));
	return wait_for(child);
}
