/*
 * Helpers for an outcome, which is what one run has shown, and the table of the types of thing that
 * can be observed in one.
 */
#include "tool/explore/outcome.h"

#include <sys/wait.h>

const struct observation_type_spec observation_types[OBSERVATION_TYPE_COUNT] = {
	[OBSERVED_HANG] = { .name = "hang", .can_be_finding = true, .is_stall = true },
	[OBSERVED_CRASH] = { .name = "crash", .can_be_finding = true },
	[OBSERVED_WARNING] = { .name = "warning", .can_be_finding = true },
	[OBSERVED_LEAK] = { .name = "leak", .can_be_finding = true, .needs_check = true },
	[OBSERVED_WRONG_RESULT] = { .name = "wrong", .can_be_finding = true },
	[OBSERVED_IGNORED_ERROR] = { .name = "ignored", .can_be_finding = true },
	[OBSERVED_FAILURE] = { .name = "failure", .can_be_finding = true, .is_of_whole_run = true },
	[OBSERVED_OUTAGE] = { .name = "outage", .can_be_finding = true, .is_of_whole_run = true },
	[OBSERVED_MISUSE] = { .name = "misuse", .can_be_finding = true, .needs_check = true },
	[OBSERVED_LIMIT] = { .name = "limit", .can_be_finding = true },
	[OBSERVED_WAITING] = { .name = "waiting", .is_stall = true },
	[OBSERVED_SLOW] = { .name = "slow", .is_stall = true },
};

enum observation_type observation_type_of_id(const char *id)
{
	for (unsigned type = 0; type < OBSERVATION_TYPE_COUNT; type++) {
		size_t length = strlen(observation_types[type].name);

		if (strncmp(id, observation_types[type].name, length) == 0 && id[length] == '-')
			return type;
	}
	return OBSERVATION_TYPE_COUNT;
}

const struct observation *observation_find(const struct observation_list *list, const char *id)
{
	for (unsigned i = 0; i < list->count; i++) {
		if (strcmp(list->at[i]->id, id) == 0)
			return list->at[i];
	}
	return NULL;
}

const char *outcome_failure(const struct outcome *outcome)
{
	int status = outcome->wait_status;

	if (outcome->server_failure)
		return arena_format("cannot start, since %s", outcome->server_failure);
	/* If it was the retest that stuck, the test itself has a status. */
	if (outcome->is_stuck && outcome->retest == RETEST_NOT_RUN)
		return arena_format("has not ended after %.1f s",
		                    (double)outcome->duration_ns / 1e9);
	if (WIFSIGNALED(status))
		return arena_format("dies of signal %d (%s)", WTERMSIG(status),
		                    strsignal(WTERMSIG(status)));
	if (status)
		return arena_format("exits with status %d", WEXITSTATUS(status));
	return outcome->wrong_line ? "prints a line that matches --wrong-output" : NULL;
}

const char *outcome_last_lines(const struct outcome *outcome, unsigned count)
{
	const char *start = outcome->output + strlen(outcome->output);

	/* The last character belongs to the last line, whether or not it is a newline. */
	if (start > outcome->output)
		start--;
	for (unsigned lines = 0; start > outcome->output; start--) {
		if (start[-1] == '\n' && ++lines == count)
			break;
	}
	return start;
}

uint64_t call_site_hash(const struct call_site *site)
{
	return site->process->has_varying_arguments ? site->loose_hash : site->exact_hash;
}

void call_site_frames(const struct call_site *site, struct frames *frames)
{
	frames->count = 0;
	for (unsigned i = 0; i < site->depth; i++)
		frames_add(frames, site->stack[i].module, site->stack[i].offset, false);
}
