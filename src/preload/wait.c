/* Hooks on wait() and its relatives. They record each child's exit status for the report. */
#include <errno.h>
#include <string.h>
#include <sys/wait.h>

#include "config/settings.h"
#include "diag/exit_status.h"
#include "preload/next.h"
#include "util/base.h"

/* The folders in which the enclosing runs collect stats files, or NULL. */
static const char *run_stats_paths;

/*
 * Reads the variable now, because shells wait in a signal handler, and bash's getenv() allocates.
 */
__attribute__((constructor)) static void find_run_stats(void)
{
	const char *paths = getenv_nonempty(VARIABLE_RUN_STATS);

	run_stats_paths = paths ? strdup(paths) : NULL;
}

static pid_t record_exit(pid_t child, const int *status)
{
	int saved_errno = errno;

	if (child > 0 && run_stats_paths)
		exit_status_record(run_stats_paths, child, *status);
	errno = saved_errno;
	return child;
}

EXPORT pid_t wait(int *status)
{
	int own_status;

	status = status ? status : &own_status;
	return record_exit(NEXT(wait)(status), status);
}

EXPORT pid_t waitpid(pid_t pid, int *status, int options)
{
	int own_status;

	status = status ? status : &own_status;
	return record_exit(NEXT(waitpid)(pid, status, options), status);
}

EXPORT pid_t wait3(int *status, int options, struct rusage *usage)
{
	int own_status;

	status = status ? status : &own_status;
	return record_exit(NEXT(wait3)(status, options, usage), status);
}

EXPORT pid_t wait4(pid_t pid, int *status, int options, struct rusage *usage)
{
	int own_status;

	status = status ? status : &own_status;
	return record_exit(NEXT(wait4)(pid, status, options, usage), status);
}

EXPORT int waitid(idtype_t type, id_t id, siginfo_t *info, int options)
{
	int result = NEXT(waitid)(type, id, info, options);

	if (result != 0 || !info)
		return result;
	if (info->si_code == CLD_EXITED)
		record_exit(info->si_pid, &(int){ W_EXITCODE(info->si_status, 0) });
	else if (info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED)
		record_exit(info->si_pid, &(int){ W_EXITCODE(0, info->si_status) });
	return 0;
}
