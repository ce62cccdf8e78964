/* Sanitizers' reports, which end a process with a plain exit status or not at all. */
#include <stdio.h>

#include "fabric/folder.h"
#include "tool/common/environment.h"
#include "tool/common/joined.h"
#include "tool/common/memory.h"
#include "tool/explore/judge/judges.h"
#include "tool/explore/judge/observation.h"

#define REPORT_NAME "sanitizer"
#define UNDEFINED_MARK ": runtime error: "
#define SUMMARY_MARK "SUMMARY: "

enum {
	MAX_REPORT = 32 << 10
};

static void add_option(const char *variable, const char *option)
{
	char *list = NULL;

	if (getenv_nonempty(variable))
		joined_append(&list, ':', getenv_nonempty(variable));
	joined_append(&list, ':', option);
	environment_set(variable, list);
	free(list);
}

void judge_redirect_sanitizer_reports(const struct run_state *run_state)
{
	static const char *const variables[] = { "ASAN_OPTIONS", "TSAN_OPTIONS", "MSAN_OPTIONS",
		                                 "UBSAN_OPTIONS" };
	char option[PATH_MAX];

	format_path(option, "log_path=%s/" REPORT_NAME, run_state->folder);
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
		add_option(variables[i], option);
	/* LeakSanitizer cannot work in a process that is traced, and would object to any error
	 * exit. */
	add_option("LSAN_OPTIONS", "detect_leaks=0");
}

/* The line that says what the report is about, or NULL. */
static const char *find_headline(const char *report)
{
	const char *line = strstr(report, UNDEFINED_MARK);

	while (line && line > report && line[-1] != '\n')
		line--;
	for (const char *next = report; !line && (next = strstr(next, SUMMARY_MARK));) {
		next += strlen(SUMMARY_MARK);
		if (memmem(next, strcspn(next, " \n"), "Sanitizer:", strlen("Sanitizer:")))
			line = next;
	}
	return line ? arena_format("%.*s", (int)strcspn(line, "\n"), line) : NULL;
}

/* A headline is "FILE:LINE:COLUMN: runtime error: ...", or "KIND FILE:LINE in FUNCTION". */
static const char *group_of(const char *headline)
{
	const char *mark = strstr(headline, UNDEFINED_MARK);
	const char *function = strstr(headline, " in ");

	if (mark)
		return basename(arena_format("%.*s", (int)(mark - headline), headline));
	return function ? function + strlen(" in ") : headline;
}

/* The abort that may follow a report is no crash of its own. */
static void drop_signals(struct observation_list *list, pid_t pid)
{
	unsigned kept = 0;

	for (unsigned i = 0; i < list->count; i++) {
		if (!list->at[i]->signal || list->at[i]->pid != pid)
			list->at[kept++] = list->at[i];
	}
	list->count = kept;
}

static void add_report(const struct run_state *run_state, const struct process_info *process,
                       const char *report)
{
	const char *headline = find_headline(report);

	if (!headline)
		return;

	struct observation *crash =
		observation_new(run_state, process, OBSERVED_CRASH, group_of(headline), true);

	crash->cause = arena_format("%s has a sanitizer's report: %s", crash->program, headline);
	crash->sanitizer = arena_text(report);
	drop_signals(&run_state->outcome->observations, crash->pid);
	observation_report(run_state, crash);
}

void judge_sanitizer_reports(const struct run_state *run_state)
{
	static char report[MAX_REPORT];
	const char *output = run_state->outcome->output;
	char path[PATH_MAX];

	for_each_process(process, run_state) {
		format_path(path, "%s/" REPORT_NAME ".%d", run_state->folder,
		            process->call_log.pid);

		FILE *in = fopen(path, "re");

		if (!in)
			continue;
		report[fread(report, 1, sizeof(report) - 1, in)] = '\0';
		(void)fclose(in);
		add_report(run_state, process, report);
	}
	/* Beside gcc's AddressSanitizer, UBSan ignores log_path, and does not name the process. */
	if (strstr(output, UNDEFINED_MARK))
		add_report(run_state, run_state->process_count == 1 ? run_state->processes : NULL,
		           find_headline(output));
}
