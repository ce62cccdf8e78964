/*
 * Polls the stats files of a run, and prints once each misuse of the API that --check has logged
 * there.
 */
#include "tool/cli/checker.h"

#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/log.h"
#include "tool/common/environment.h"
#include "tool/common/explanation.h"
#include "tool/common/memory.h"

/*
 * How much of one stats file has been printed. The inode identifies the file: the run stats hold a
 * hard link to it, so the number is not reused.
 */
struct file_progress {
	ino_t inode;
	unsigned misuses;
	uint64_t last_identity;
	const struct stats_copy *process;
};

struct checker {
	const struct run_stats *run_stats;
	void *files; /* a tsearch() tree */
	unsigned total;
};

static int compare_inodes(const void *a, const void *b)
{
	ino_t first = ((const struct file_progress *)a)->inode;
	ino_t second = ((const struct file_progress *)b)->inode;

	return (first > second) - (first < second);
}

static struct file_progress *progress_of(struct checker *checker, ino_t inode)
{
	struct file_progress *fresh = memory_or_exit(calloc(1, sizeof(*fresh)));

	fresh->inode = inode;

	struct file_progress **found =
		memory_or_exit(tsearch(fresh, &checker->files, compare_inodes));

	if (*found != fresh)
		free(fresh);
	return *found;
}

static void print_line(const char *line)
{
	log_line("%s", line);
}

static void print_if_new(const struct diagnosis *diagnosis, void *context)
{
	struct file_progress *file_progress = context;

	if (diagnosis->kind != EXPLAIN_MISUSE ||
	    diagnosis->identity <= file_progress->last_identity)
		return;
	file_progress->last_identity = diagnosis->identity;
	log_line("%s[%d]: misuse: %s", file_progress->process->header->program,
	         file_progress->process->pid, diagnosis->message);
	explanation_print_stacks(diagnosis, print_line);
}

static void check_stats_file(const struct stats_visit *stats, void *context)
{
	struct checker *checker = context;
	struct stats_copy copy;
	struct stat status;
	unsigned misuses;

	/* Read only the count first, since most files have no new misuse. */
	if (pread(stats->fd, &misuses, sizeof(misuses), offsetof(struct stats_header, misuses)) !=
	            sizeof(misuses) ||
	    misuses == 0 || fstat(stats->fd, &status) != 0)
		return;

	struct file_progress *file_progress = progress_of(checker, status.st_ino);

	if (misuses == file_progress->misuses || stats_file_copy(stats, &copy))
		return;
	checker->total += misuses - file_progress->misuses;
	file_progress->misuses = misuses;
	file_progress->process = &copy;
	diagnose_history(&copy, print_if_new, file_progress);
	file_progress->process = NULL;
	free(copy.header);
}

struct checker *checker_create(const struct run_stats *run_stats)
{
	struct checker *checker = memory_or_exit(calloc(1, sizeof(*checker)));
	char pid[16];

	checker->run_stats = run_stats;
	(void)snprintf(pid, sizeof(pid), "%d", getpid());
	/* This tells the program's processes that we print their misuses, so that they need not. */
	(void)environment_set(VARIABLE_CHECKER_PID, pid);
	return checker;
}

void checker_print_new(void *checker)
{
	stats_files_visit(((struct checker *)checker)->run_stats->path, check_stats_file, checker);
}

void checker_finish(struct checker *checker)
{
	checker_print_new(checker);
	if (checker->total)
		log_line("--check found %u misuse%s", checker->total, plural(checker->total));
	tdestroy(checker->files, free);
	free(checker);
}
