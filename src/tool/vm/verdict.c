/* Keeps a guest's findings, and shows them as text and as JSON. */
#include "tool/vm/verdict.h"

#include <string.h>

#include "tool/common/json.h"
#include "tool/common/memory.h"

static const char *const kind_names[] = {
	[KERNEL_WARNING] = "warning",
	[KERNEL_OOPS] = "oops",
	[KERNEL_STUCK] = "stuck",
	[KERNEL_TIMEOUT] = "timeout",
};

static int line_length(const char *line)
{
	return (int)strcspn(line, "\n");
}

static const char *next_line(const char *line)
{
	line += line_length(line);
	return *line ? line + 1 : line;
}

void stack_add_frame(char stack[STACK_TEXT_SIZE], const char *frame)
{
	size_t used = strlen(stack);

	if (used + strlen(frame) + 1 < STACK_TEXT_SIZE)
		(void)snprintf(stack + used, STACK_TEXT_SIZE - used, "%s\n", frame);
}

void stack_culprit(const char *stack, char *function, size_t size)
{
	const char *frame = stack;

	while (*frame && !memchr(frame, '[', (size_t)line_length(frame)))
		frame = next_line(frame);
	if (!*frame)
		frame = stack;
	/* A dot begins a suffix of the compiler's, such as .cold. */
	(void)snprintf(function, size, "%.*s", (int)strcspn(frame, "+. \n"), frame);
}

static void note_owed(struct kernel_finding *finding, struct mana *mana)
{
	/* The last byte stays 0, even if the lines do not fit. */
	FILE *stream = memory_or_exit(fmemopen(finding->owed, sizeof(finding->owed) - 1, "w"));

	mana_print_owed(mana, stream);
	(void)fclose(stream);
}

static void log_lines(const char *text)
{
	for (const char *line = text; *line; line = next_line(line))
		log_line("    %.*s", line_length(line), line);
}

static bool is_repeat(const struct verdict *verdict, const char *stack)
{
	for (unsigned i = 0; *stack && i < verdict->finding_count; i++)
		if (strcmp(verdict->findings[i].stack, stack) == 0)
			return true;
	return false;
}

void verdict_add(struct verdict *verdict, struct mana *mana, enum kernel_finding_kind kind,
                 const char *title, const char *stack)
{
	/* Warnings leave half of the room for what ends the run. */
	unsigned room = kind == KERNEL_WARNING ? MAX_FINDINGS / 2 : MAX_FINDINGS;

	verdict->is_final |= kind != KERNEL_WARNING;
	if (verdict->finding_count >= room || (kind == KERNEL_WARNING && is_repeat(verdict, stack)))
		return;

	struct kernel_finding *finding = &verdict->findings[verdict->finding_count];
	const char *owed_before = verdict->finding_count ? finding[-1].owed : NULL;

	finding->kind = kind;
	(void)snprintf(finding->title, sizeof(finding->title), "%s", title);
	(void)snprintf(finding->stack, sizeof(finding->stack), "%s", stack);
	note_owed(finding, mana);
	verdict->finding_count++;

	log_line("%s: %s", kind_names[kind], finding->title);
	log_lines(finding->stack);
	if (owed_before && strcmp(owed_before, finding->owed) == 0)
		return;
	log_line("  the device owes the guest%s", *finding->owed ? ":" : " nothing");
	log_lines(finding->owed);
}

static void note_place(const char *name, uint64_t count, void *context)
{
	struct verdict *verdict = context;
	struct guest_place *place = &verdict->places[verdict->place_count++];

	(void)snprintf(place->name, sizeof(place->name), "%s", name);
	place->count = count;
}

void verdict_note_places(struct verdict *verdict, struct mana *mana)
{
	mana_places(mana, note_place, verdict);
}

int verdict_status(const struct verdict *verdict)
{
	for (unsigned i = 0; i < verdict->finding_count; i++)
		if (verdict->findings[i].kind != KERNEL_TIMEOUT)
			return EXIT_KERNEL_FAILED;
	return verdict->finding_count ? EXIT_TIMED_OUT : 0;
}

static json_t *json_of_lines(const char *text)
{
	json_t *lines = json_array();

	for (const char *line = text; *line; line = next_line(line)) {
		char *copy = memory_or_exit(strndup(line, (size_t)line_length(line)));

		json_array_append_new(lines, json_of_text(copy));
		free(copy);
	}
	return lines;
}

static json_t *json_of_text_or_null(const char *text)
{
	return *text ? json_of_text(text) : json_null();
}

static json_t *json_of_finding(const struct kernel_finding *finding)
{
	char function[128];

	stack_culprit(finding->stack, function, sizeof(function));
	return json_pack("{ss so so so so}", "kind", kind_names[finding->kind], "title",
	                 json_of_text(finding->title), "function", json_of_text_or_null(function),
	                 "stack", json_of_lines(finding->stack), "owed",
	                 json_of_lines(finding->owed));
}

json_t *json_of_verdict(const struct verdict *verdict)
{
	json_t *findings = json_array();
	json_t *places = json_array();

	for (unsigned i = 0; i < verdict->finding_count; i++)
		json_array_append_new(findings, json_of_finding(&verdict->findings[i]));
	for (unsigned i = 0; i < verdict->place_count; i++)
		json_array_append_new(places,
		                      json_pack("{ss sI}", "name", verdict->places[i].name, "count",
		                                (json_int_t)verdict->places[i].count));
	return json_pack(
		"{so sb so so so}", "kernel", json_of_text_or_null(verdict->kernel_release),
		"command_started", verdict->has_command_started, "command_status",
		verdict->has_command_ended ? json_integer(verdict->command_status) : json_null(),
		"findings", findings, "places", places);
}
