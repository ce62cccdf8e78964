#include "cli/child.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/command.h"
#include "util/log.h"

int child_exec(char **arguments)
{
	execvp(arguments[0], arguments);

	int error = errno;

	log_line("cannot run '%s': %s", arguments[0], strerror(error));
	return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

/* Lets a signal that we block have its default effect on us. */
static void suffer(int number)
{
	sigset_t only;

	sigemptyset(&only);
	sigaddset(&only, number);
	(void)raise(number);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	sigprocmask(SIG_BLOCK, &only, NULL);
}

/* The terminal signals its whole foreground group, but tells only a session's leader of a hangup.
 */
static bool child_got_it_too(const siginfo_t *info)
{
	if (info->si_code != SI_KERNEL)
		return false;
	switch (info->si_signo) {
	case SIGHUP:
	case SIGCONT:
		return getsid(0) != getpid();
	case SIGINT:
	case SIGQUIT:
	case SIGTSTP:
	case SIGTTIN:
	case SIGTTOU:
	case SIGWINCH:
		return true;
	default:
		return false;
	}
}

static int forward_signals_until_exit(pid_t child, const sigset_t *signals)
{
	int wait_status = 0;
	siginfo_t info;

	while (waitpid(child, &wait_status, WNOHANG) == 0) {
		int number = sigwaitinfo(signals, &info);

		if (number < 0 || number == SIGCHLD)
			continue;
		if (!child_got_it_too(&info) && info.si_pid != child)
			kill(child, number);
		/* The shell sees a job as stopped only when we stop. */
		if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU)
			suffer(number);
	}
	return wait_status;
}

int child_supervise(char **arguments, int *wait_status)
{
	sigset_t all;
	sigset_t inherited_mask;
	pid_t parent = getpid();
	/* While SIGCHLD is ignored, a child leaves no status behind. */
	sighandler_t inherited_action = signal(SIGCHLD, SIG_DFL);

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &inherited_mask);

	pid_t child = fork();

	if (child < 0) {
		int error = errno;

		log_line("cannot start '%s': %s", arguments[0], strerror(error));
		return error;
	}
	if (child == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (getppid() != parent)
			_exit(EXIT_OWN_FAILURE);
		(void)signal(SIGCHLD, inherited_action);
		sigprocmask(SIG_SETMASK, &inherited_mask, NULL);
		_exit(child_exec(arguments));
	}
	/* The other end of a pipe must notice when the child closes it. */
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	*wait_status = forward_signals_until_exit(child, &all);
	return 0;
}

int child_end_alike(int wait_status)
{
	if (!WIFSIGNALED(wait_status))
		return WEXITSTATUS(wait_status);

	int number = WTERMSIG(wait_status);

	/* A core file of ours would overwrite the child's. */
	prctl(PR_SET_DUMPABLE, 0);
	(void)signal(number, SIG_DFL);
	suffer(number);
	/* Process 1 of a container is immune to its own signals. */
	return 128 + number;
}
