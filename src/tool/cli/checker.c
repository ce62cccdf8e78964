/* Polls the stats files of a run, and prints each new misuse once. */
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
struct reading {
	ino_t inode;
	unsigned misuses;
	uint64_t last_identity;
	const struct stats_copy *process;
};

struct checker {
	const struct run_stats *run_stats;
	void *readings; /* a tsearch() tree */
	unsigned total;
};

static int compare_readings(const void *a, const void *b)
{
	ino_t first = ((const struct reading *)a)->inode;
	ino_t second = ((const struct reading *)b)->inode;

	return (first > second) - (first < second);
}

static struct reading *reading_of(struct checker *checker, ino_t inode)
{
	struct reading *fresh = memory_or_exit(calloc(1, sizeof(*fresh)));

	fresh->inode = inode;

	struct reading **found =
		memory_or_exit(tsearch(fresh, &checker->readings, compare_readings));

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
	struct reading *reading = context;

	if (diagnosis->kind != EXPLAIN_MISUSE || diagnosis->identity <= reading->last_identity)
		return;
	reading->last_identity = diagnosis->identity;
	log_line("%s[%d]: misuse: %s", reading->process->header->program, reading->process->pid,
	         diagnosis->message);
	explanation_print_stacks(diagnosis, print_line);
}

static void look_at(const struct stats_visit *stats, void *context)
{
	struct checker *checker = context;
	struct stats_copy copy;
	struct stat status;
	unsigned misuses;

	if (pread(stats->fd, &misuses, sizeof(misuses), offsetof(struct stats_header, misuses)) !=
	            sizeof(misuses) ||
	    misuses == 0 || fstat(stats->fd, &status) != 0)
		return;

	struct reading *reading = reading_of(checker, status.st_ino);

	if (misuses == reading->misuses || stats_file_copy(stats, &copy))
		return;
	checker->total += misuses - reading->misuses;
	reading->misuses = misuses;
	reading->process = &copy;
	diagnose_history(&copy, print_if_new, reading);
	reading->process = NULL;
	free(copy.header);
}

struct checker *checker_create(const struct run_stats *run_stats)
{
	struct checker *checker = memory_or_exit(calloc(1, sizeof(*checker)));
	char pid[16];

	checker->run_stats = run_stats;
	(void)snprintf(pid, sizeof(pid), "%d", getpid());
	(void)environment_set(VARIABLE_CHECKER, pid);
	return checker;
}

void checker_look(void *checker)
{
	stats_files_visit(((struct checker *)checker)->run_stats->path, look_at, checker);
}

void checker_finish(struct checker *checker)
{
	checker_look(checker);
	if (checker->total)
		log_line("--check found %u misuse%s", checker->total, plural(checker->total));
	tdestroy(checker->readings, free);
	free(checker);
}
