/*
 * The standby process: a child of `run` that sleeps until `run` is killed, and then does one job
 * for it, which is to write the report.
 */
#include "tool/cli/standby.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/log.h"

static void await_death_of(pid_t parent)
{
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	/* A SIGKILL for the run's process group must not reach us. */
	setsid();
	/* The other end of a pipe must notice when the program closes it. */
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	prctl(PR_SET_PDEATHSIG, SIGHUP);
	while (getppid() == parent)
		sigwaitinfo(&all, NULL);
}

pid_t standby_start(void (*job)(void *context), void *context)
{
	pid_t parent = getpid();
	pid_t standby = fork();

	if (standby < 0)
		log_line("cannot start a process: %s", strerror(errno));
	if (standby != 0)
		return standby;
	await_death_of(parent);
	job(context);
	_exit(0);
}

void standby_dismiss(pid_t standby)
{
	/* If it has been waited for already, its pid may be another process's. */
	if (standby > 0 && waitpid(standby, NULL, WNOHANG) == 0 && kill(standby, SIGKILL) == 0)
		waitpid(standby, NULL, 0);
}
