/*
 * Records the exit status of a process that cannot do so itself, because it was killed or called
 * _exit(). The process links its stats file into the run's folder under its pid. Its parent finds
 * the file by that name after wait(), and writes the status there.
 */
#include "diag/exit_status.h"

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "diag/stats_file.h"
#include "os/self.h"
#include "os/streams.h"

/* A signal handler may run on a small alternate stack, so this is less than PATH_MAX. */
enum {
	MAX_PATH = 1024
};

static char *append_number(char *end, uint64_t number)
{
	*end++ = '-';
	for (int shift = 60; shift >= 0; shift -= 4)
		*end++ = "0123456789abcdef"[number >> shift & 0xf];
	*end = '\0';
	return end;
}

/* Builds the link's path without printf(), which is unsafe in a signal handler. */
static bool name_for(char path[MAX_PATH], const char *run_stats_path, size_t length, pid_t pid)
{
	if (length > MAX_PATH - sizeof("/pid") - 2 * sizeof("-0123456789abcdef"))
		return false;

	char *end = stpcpy(mempcpy(path, run_stats_path, length), "/pid");

	append_number(append_number(end, self_pid_namespace()), (uint64_t)pid);
	return true;
}

void exit_status_link_stats_file(const char *run_stats_path, const char *stats_path)
{
	char path[MAX_PATH];

	if (!name_for(path, run_stats_path, strlen(run_stats_path), getpid()))
		return;
	/* An earlier process with the same pid may have left a link. */
	unlink(path);
	/* If this fails, the report says that the exit status is unknown. */
	(void)!link(stats_path, path);
}

static void write_exit_status(const char *path, int wait_status)
{
	_Static_assert(offsetof(struct stats_header, exit_number) ==
	                       offsetof(struct stats_header, exit_kind) + sizeof(int),
	               "one write sets both");
	bool has_exited = WIFEXITED(wait_status);
	int fields[] = { has_exited ? EXIT_STATUS_EXIT : EXIT_STATUS_SIGNAL,
		         has_exited ? WEXITSTATUS(wait_status) : WTERMSIG(wait_status) };
	long fd = FD_AVOIDING_STDIO(syscall(SYS_openat, AT_FDCWD, path,
	                                    O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));

	if (fd < 0)
		return;
	syscall(SYS_pwrite64, fd, fields, sizeof(fields), offsetof(struct stats_header, exit_kind));
	syscall(SYS_close, fd);
	unlink(path);
}

void exit_status_record(const char *run_stats_paths, pid_t child, int wait_status)
{
	char path[MAX_PATH];

	if (!WIFEXITED(wait_status) && !WIFSIGNALED(wait_status))
		return;
	while (*run_stats_paths) {
		size_t length = strcspn(run_stats_paths, ";");

		if (name_for(path, run_stats_paths, length, child))
			write_exit_status(path, wait_status);
		run_stats_paths += length + (run_stats_paths[length] == ';');
	}
}
