/* Starts a child, forwards signals to it, and collects the exit statuses of it and its orphans. */
#include "tool/common/child.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/log.h"
#include "tool/common/command.h"
#include "tool/common/memory.h"
#include "util/clock.h"

#define TASK_PERIOD_NS (200 * NS_PER_MS)

enum {
	MAX_ORPHAN_EXITS = 65536
};

int child_exec(char **arguments)
{
	execvp(arguments[0], arguments);

	int error = errno;

	log_line("cannot run '%s': %s", arguments[0], strerror(error));
	return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

/* Raises a signal that is blocked in this process, and lets it take its default action. */
static void raise_blocked(int number)
{
	sigset_t only;

	sigemptyset(&only);
	sigaddset(&only, number);
	(void)raise(number);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	sigprocmask(SIG_BLOCK, &only, NULL);
}

/*
 * The terminal sends most signals to the whole foreground process group, so we must not forward
 * them. A hangup goes only to the session's leader, and to the group once that has exited.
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

/* Reaps every process that has ended. Returns whether the child is among them. */
static bool reap(pid_t child, struct child_outcome *outcome)
{
	struct process_exit process_exit;
	bool has_ended = false;

	while ((process_exit.pid = waitpid(-1, &process_exit.wait_status, WNOHANG)) > 0) {
		process_exit.time_ns = clock_now_ns();
		if (process_exit.pid == child) {
			outcome->wait_status = process_exit.wait_status;
			has_ended = true;
		}
		if (process_exit.pid == child || outcome->exit_count < MAX_ORPHAN_EXITS)
			APPEND(outcome->exits, outcome->exit_count, process_exit);
	}
	outcome->left_processes_running = process_exit.pid == 0;
	return has_ended;
}

static void forward_signals_until_exit(pid_t child, const sigset_t *signals,
                                       struct periodic_task periodic_task,
                                       struct child_outcome *outcome)
{
	const struct timespec period = timespec_of(TASK_PERIOD_NS);
	sigset_t received;
	siginfo_t info;

	sigemptyset(&received);
	while (!reap(child, outcome)) {
		int number = sigtimedwait(signals, &info, periodic_task.run ? &period : NULL);

		if (number < 0 && periodic_task.run)
			periodic_task.run(periodic_task.context);
		if (number < 0 || number == SIGCHLD)
			continue;
		/* A signal that the child sent to its process group must not go back to it. */
		if (info.si_pid != child)
			sigaddset(&received, number);
		if (!child_got_it_too(&info) && info.si_pid != child)
			kill(child, number);
		/* The shell sees a job as stopped only when we stop. */
		if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU)
			raise_blocked(number);
	}
	outcome->was_interrupted = WIFSIGNALED(outcome->wait_status) &&
	                           sigismember(&received, WTERMSIG(outcome->wait_status));
}

/* Returns the child's pid, or -1. The child sets `*has_failed` if it cannot be executed. */
static pid_t start(struct child_program program, const sigset_t *all, bool *has_failed)
{
	sigset_t inherited_mask;
	pid_t parent = getpid();
	/* While SIGCHLD is ignored, a child leaves no status behind. */
	sighandler_t inherited_action = signal(SIGCHLD, SIG_DFL);

	sigprocmask(SIG_BLOCK, all, &inherited_mask);
	prctl(PR_SET_CHILD_SUBREAPER, 1);

	pid_t child = fork();

	if (child != 0)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(EXIT_OWN_FAILURE);
	(void)signal(SIGCHLD, inherited_action);
	sigprocmask(SIG_SETMASK, &inherited_mask, NULL);
	if (program.function)
		exit(program.function(program.context));

	int status = child_exec(program.arguments);

	*has_failed = true;
	_exit(status);
}

int child_supervise(struct child_program program, struct periodic_task periodic_task,
                    struct child_outcome *outcome)
{
	bool *has_failed =
		mmap(NULL, sizeof(bool), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	sigset_t all;

	sigfillset(&all);

	pid_t child = has_failed == MAP_FAILED ? -1 : start(program, &all, has_failed);

	if (child < 0) {
		int error = errno;

		log_line("cannot start '%s': %s", program.arguments[0], strerror(error));
		return error;
	}
	/*
	 * Close our copies, so that the other end of a pipe notices when the child closes its own.
	 */
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	forward_signals_until_exit(child, &all, periodic_task, outcome);
	outcome->has_started = !*has_failed;
	munmap(has_failed, sizeof(bool));
	return 0;
}

int child_propagate_exit(int wait_status)
{
	if (!WIFSIGNALED(wait_status))
		return WEXITSTATUS(wait_status);

	int number = WTERMSIG(wait_status);

	/* A core file of ours would overwrite the child's. */
	prctl(PR_SET_DUMPABLE, 0);
	(void)signal(number, SIG_DFL);
	raise_blocked(number);
	/* Process 1 of a container is immune to its own signals. */
	return 128 + number;
}
