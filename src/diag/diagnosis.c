/*
 * Turns a copy of a process's stats file into findings for the user. This file reads back the
 * diagnostic log, whose messages are stored in parts. stuck.c explains what threads wait for.
 */
#include "diag/diagnosis.h"

#include <stdlib.h>

const char *const explanation_kind_names[EXPLAIN_KIND_COUNT] = {
	[EXPLAIN_COMPLETION] = "completion", [EXPLAIN_REFUSAL] = "refusal",
	[EXPLAIN_EVENT] = "event",           [EXPLAIN_FAILURE] = "failure",
	[EXPLAIN_DISCARD] = "discard",       [EXPLAIN_MISUSE] = "misuse",
	[EXPLAIN_STUCK] = "stuck",           [EXPLAIN_WAITING] = "waiting",
	[EXPLAIN_LIMIT] = "limit",
};

static int compare_parts(const void *a, const void *b)
{
	const struct stats_log_part *first = &(*(const struct stats_entry *const *)a)->log_part;
	const struct stats_log_part *second = &(*(const struct stats_entry *const *)b)->log_part;

	if (first->serial != second->serial)
		return first->serial < second->serial ? -1 : 1;
	return first->part - second->part;
}

/*
 * Joins the parts of a message. Returns false if one is missing, because it was being written or
 * replaced when the file was copied.
 */
static bool assemble(const struct stats_entry *const *parts, size_t available, char *text)
{
	const struct stats_log_part *head = &parts[0]->log_part;

	if (head->parts == 0 || head->parts > LOG_MESSAGE_MAX_PARTS || head->parts > available)
		return false;
	for (size_t i = 0; i < head->parts; i++) {
		if (parts[i]->log_part.serial != head->serial || parts[i]->log_part.part != i)
			return false;
		text = mempcpy(text, parts[i]->log_part.text, LOG_PART_SIZE);
	}
	*text = '\0';
	return true;
}

static void report_message(const struct stats_entry *head, char *text, diagnosis_listener *listener,
                           void *context)
{
	/* A misuse is stored as lines: its type, its message, and then its stacks. */
	const struct misuse_type_info *misuse =
		head->kind == EXPLAIN_MISUSE ? misuse_type_named(strsep(&text, "\n")) : NULL;
	const char *message = strsep(&text, "\n");

	if (!message || (head->kind == EXPLAIN_MISUSE && !misuse))
		return;
	listener(&(struct diagnosis){ .kind = head->kind,
	                              .misuse = misuse,
	                              .message = message,
	                              .stacks = text,
	                              .count = head->count,
	                              .time_ns = head->log_part.time_ns,
	                              .identity = head->log_part.serial },
	         context);
}

void diagnose_history(const struct stats_copy *process, diagnosis_listener *listener, void *context)
{
	const struct stats_entry **parts = malloc((process->count + 1) * sizeof(*parts));
	char text[LOG_MESSAGE_MAX_SIZE + 1];
	size_t count = 0;

	if (!parts)
		return;
	for (size_t i = 0; i < process->count; i++)
		if (process->entries[i].use == ENTRY_LOG_PART &&
		    process->entries[i].kind <= EXPLAIN_MISUSE)
			parts[count++] = &process->entries[i];
	qsort(parts, count, sizeof(*parts), compare_parts);
	for (size_t i = 0; i < count; i++)
		if (assemble(&parts[i], count - i, text))
			report_message(parts[i], text, listener, context);
	free(parts);
}

void diagnose(const struct stats_copy *process, diagnosis_listener *listener, void *context)
{
	diagnose_history(process, listener, context);
	diagnose_waits(process, listener, context);
}
