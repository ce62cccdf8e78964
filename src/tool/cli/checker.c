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

/* What has been printed of one account. The record's link keeps its inode from being reused. */
struct reading {
	ino_t inode;
	unsigned misuses;
	uint64_t last_identity;
	const struct account_copy *process;
};

struct checker {
	const struct record *record;
	void *readings; /* a tree */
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
	         diagnosis->sentence);
	explanation_print_stacks(diagnosis, print_line);
}

static void look_at(const struct account_visit *account, void *context)
{
	struct checker *checker = context;
	struct account_copy copy;
	struct stat status;
	unsigned misuses;

	if (pread(account->fd, &misuses, sizeof(misuses),
	          offsetof(struct account_header, misuses)) != sizeof(misuses) ||
	    misuses == 0 || fstat(account->fd, &status) != 0)
		return;

	struct reading *reading = reading_of(checker, status.st_ino);

	if (misuses == reading->misuses || account_file_copy(account, &copy))
		return;
	checker->total += misuses - reading->misuses;
	reading->misuses = misuses;
	reading->process = &copy;
	diagnose_history(&copy, print_if_new, reading);
	reading->process = NULL;
	free(copy.header);
}

struct checker *checker_create(const struct record *record)
{
	struct checker *checker = memory_or_exit(calloc(1, sizeof(*checker)));
	char pid[16];

	checker->record = record;
	(void)snprintf(pid, sizeof(pid), "%d", getpid());
	(void)environment_set(VARIABLE_CHECKER, pid);
	return checker;
}

void checker_look(void *checker)
{
	account_files_visit(((struct checker *)checker)->record->path, look_at, checker);
}

void checker_finish(struct checker *checker)
{
	checker_look(checker);
	if (checker->total)
		log_line("--check found %u misuse%s", checker->total, plural(checker->total));
	tdestroy(checker->readings, free);
	free(checker);
}
