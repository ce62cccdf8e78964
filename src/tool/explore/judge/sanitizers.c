/* Sanitizers' reports, which end a process with a plain exit status or not at all. */
#include <stdio.h>

#include "fabric/folder.h"
#include "tool/common/environment.h"
#include "tool/common/joined.h"
#include "tool/common/memory.h"
#include "tool/explore/judge/observe.h"

#define REPORT_NAME "sanitizer"
#define UNDEFINED_MARK ": runtime error: "
#define SUMMARY_MARK "SUMMARY: "

enum {
	MAX_REPORT = 32 << 10
};

static void add_option(const char *variable, const char *option)
{
	char *list = NULL;

	if (settings_variable(variable))
		joined_append(&list, ':', settings_variable(variable));
	joined_append(&list, ':', option);
	environment_set(variable, list);
	free(list);
}

void observe_direct_sanitizers(const struct run_state *run_state)
{
	static const char *const variables[] = { "ASAN_OPTIONS", "TSAN_OPTIONS", "MSAN_OPTIONS",
		                                 "UBSAN_OPTIONS" };
	char option[PATH_MAX];

	fabric_path(option, "log_path=%s/" REPORT_NAME, run_state->folder);
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
		add_option(variables[i], option);
	/* It cannot work in a process that is traced, and would object to any error exit. */
	add_option("LSAN_OPTIONS", "detect_leaks=0");
}

/* The line that says what the report is about, for the caller to free; or NULL. */
static char *find_headline(const char *report)
{
	const char *line = strstr(report, UNDEFINED_MARK);

	while (line && line > report && line[-1] != '\n')
		line--;
	for (const char *next = report; !line && (next = strstr(next, SUMMARY_MARK));) {
		next += strlen(SUMMARY_MARK);
		if (memmem(next, strcspn(next, " \n"), "Sanitizer:", strlen("Sanitizer:")))
			line = next;
	}
	return line ? memory_or_exit(strndup(line, strcspn(line, "\n"))) : NULL;
}

/* "FILE:LINE:COLUMN: runtime error: ..." by its place, and "KIND PLACE in FUNCTION" by its
 * function. */
static json_t *observe_report(const struct run_state *run_state,
                              const struct process_info *process_info, const char *headline)
{
	const char *mark = strstr(headline, UNDEFINED_MARK);
	const char *function = strstr(headline, " in ");
	char *place = memory_or_exit(strndup(headline, mark ? (size_t)(mark - headline) : 0));
	const char *essence = mark       ? basename(place)
	                      : function ? function + strlen(" in ")
	                                 : headline;
	json_t *observation = observation_new(run_state, process_info, "crash", essence, true);

	put_text(observation, "cause", "%s has a sanitizer's report: %s",
	         text_of(observation, "program"), headline);
	free(place);
	return observation;
}

static void add_report(const struct run_state *run_state, const struct process_info *process_info,
                       const char *report, json_t *observations)
{
	char *headline = find_headline(report);

	if (!headline)
		return;

	json_t *observation = observe_report(run_state, process_info, headline);

	/* The abort that may follow a report is no crash of its own. */
	for (size_t i = json_array_size(observations); process_info && i-- > 0;) {
		const json_t *earlier = json_array_get(observations, i);

		if (number_of(earlier, "signal") &&
		    number_of(earlier, "pid") == (uint64_t)process_info->call_log.pid)
			json_array_remove(observations, i);
	}
	put_text(observation, "sanitizer", "%s", report);
	json_array_append_new(observations, observation);
	free(headline);
}

void observe_sanitizers(const struct run_state *run_state, const char *output, json_t *observations)
{
	static char report[MAX_REPORT];
	char path[PATH_MAX];

	for (unsigned i = 0; i < run_state->process_count; i++) {
		const struct process_info *process_info = &run_state->processes[i];

		fabric_path(path, "%s/" REPORT_NAME ".%d", run_state->folder,
		            process_info->call_log.pid);

		FILE *in = fopen(path, "re");

		if (!in)
			continue;
		report[fread(report, 1, sizeof(report) - 1, in)] = '\0';
		(void)fclose(in);
		add_report(run_state, process_info, report, observations);
	}

	/* Beside gcc's AddressSanitizer, UBSan ignores log_path, and does not name the process. */
	char *line = strstr(output, UNDEFINED_MARK) ? find_headline(output) : NULL;

	if (line)
		add_report(run_state, run_state->process_count == 1 ? run_state->processes : NULL,
		           line, observations);
	free(line);
}
