/* The summary as text. */
#include <inttypes.h>
#include <stdarg.h>
#include <unistd.h>

#include "config/settings.h"
#include "tool/common/memory.h"
#include "tool/explore/exploration.h"
#include "tool/explore/trace/frames.h"

enum {
	MAX_THREADS_SHOWN = 8,
	MAX_FRAMES_SHOWN = 16,
	MAX_CREATIONS_SHOWN = 3,
	MAX_REPORT_LINES = 40,
};

/* One line, in which no text of the program's can move the cursor. */
__attribute__((format(printf, 2, 3))) static void say(FILE *out, const char *format, ...)
{
	va_list arguments;
	char *line;

	va_start(arguments, format);
	if (vasprintf(&line, format, arguments) < 0)
		line = NULL;
	va_end(arguments);
	for (const char *letter = memory_or_exit(line); *letter; letter++)
		(void)fputc(((uint8_t)*letter < ' ' && *letter != '\t') || *letter == 0x7f
		                    ? '?'
		                    : *letter,
		            out);
	(void)fputc('\n', out);
	free(line);
}

static void print_lines(FILE *out, const char *text, unsigned most)
{
	for (; *text && most > 0; most--) {
		size_t length = strcspn(text, "\n");

		if (length)
			say(out, "    %.*s", (int)length, text);
		text += length + (text[length] == '\n');
	}
}

static void print_frames(FILE *out, json_t *frames)
{
	char text[1024];

	for_each_item(frame, frames) {
		if (frame_index < MAX_FRAMES_SHOWN)
			say(out, "    %s", frame_describe(frame, text, sizeof(text)));
	}
}

static void print_fault(FILE *out, json_t *entry)
{
	json_t *struck = json_object_get(entry, "struck");
	char place[1024];

	say(out, "  Fault:   %s%s", json_is_object(struck) ? text_of(entry, "fault") : "none",
	    flag_of(entry, "strict_only") ? ", only with --strict" : "");
	if (!json_is_object(struck))
		return;
	say(out, "  Struck:  %s in %s, use %" PRIu64 " of %" PRIu64, text_of(struck, "verb"),
	    frame_describe(json_object_get(struck, "at"), place, sizeof(place)),
	    number_of(struck, "use"), number_of(struck, "uses"));
	for_each_item(frame, json_object_get(struck, "frames")) {
		if (frame_index > 0 && frame_index < MAX_FRAMES_SHOWN)
			say(out, "           from %s", frame_describe(frame, place, sizeof(place)));
	}
	if (!text_is(struck, "command_line", text_of(entry, "command_line")))
		say(out, "           in the peer: %s", text_of(struck, "command_line"));
}

static void print_id(FILE *out, const char *id)
{
	const char *terminal = settings_variable("TERM");
	bool has_colour = isatty(fileno(out)) && !settings_variable("NO_COLOR") && terminal &&
	                  strcmp(terminal, "dumb") != 0;

	(void)fprintf(out, has_colour ? "\033[1;31m%s\033[m" : "%s", id);
}

void summary_print_finding(json_t *finding, FILE *out)
{
	uint64_t runs = number_of(finding, "runs");

	print_id(out, text_of(finding, "id"));
	say(out, ": %s.", text_of(finding, "cause"));
	say(out, "  Process: %s", text_of(finding, "command_line"));
	print_fault(out, finding);
	for_each_item(message, json_object_get(finding, "diagnosis"))
		say(out, "  %-8s %s", message_index ? "" : "Why:", json_string_value(message));
	for_each_item(thread, json_object_get(finding, "threads")) {
		if (thread_index >= MAX_THREADS_SHOWN ||
		    !json_array_size(json_object_get(thread, "frames")))
			continue;
		say(out, "  Thread %" PRIu64 "%s:", number_of(thread, "id"),
		    flag_of(thread, "spinning") ? ", spinning" : "");
		print_frames(out, json_object_get(thread, "frames"));
	}
	for_each_item(frames, json_object_get(finding, "created")) {
		if (frames_index >= MAX_CREATIONS_SHOWN)
			continue;
		say(out, "  Never destroyed, and created in:");
		print_frames(out, frames);
	}
	print_lines(out, text_of(finding, "sanitizer"), MAX_REPORT_LINES);
	if (runs > 1)
		say(out, "  Also reached by %" PRIu64 " other run%s.", runs - 1, plural(runs - 1));
	/* As it is, since the shell must get the same bytes. */
	(void)fprintf(out, "  Replay:  %s\n", text_of(finding, "replay"));
}

static void print_list(FILE *out, const char *heading, json_t *entries)
{
	if (json_array_size(entries))
		say(out, "%s", heading);
	for_each_item(entry, entries) {
		uint64_t runs = number_of(entry, "runs");

		if (!runs) {
			say(out, "  %s.", text_of(entry, "cause"));
			continue;
		}
		say(out, "  %s. %" PRIu64 " run%s, as with:", text_of(entry, "cause"), runs,
		    plural(runs));
		say(out, "    --fault %s%s", text_of(entry, "fault"),
		    flag_of(entry, "strict_only") ? " --strict" : "");
	}
	if (json_array_size(entries))
		say(out, "%s", "");
}

static void print_untried(FILE *out, json_t *summary)
{
	const char *separator = "";
	const char *kind;
	json_t *totals;

	(void)fprintf(out, "Stopped by the %s, with %" PRIu64 " runs untried",
	              text_of(summary, "stopped_by"),
	              number_of(json_object_get(summary, "totals"), "untried"));
	json_object_foreach(json_object_get(summary, "kinds"), kind, totals) {
		if (!number_of(totals, "untried"))
			continue;
		(void)fprintf(out, "%s %" PRIu64 " %s", *separator ? separator : ":",
		              number_of(totals, "untried"), kind);
		separator = ",";
	}
	(void)fputs(".\n", out);
}

static void print_totals(FILE *out, json_t *summary, unsigned fresh, unsigned known)
{
	static const char *const labels[][2] = {
		{ "survived", "survived" },
		{ "finding", "met a finding" },
		{ "skipped", "skipped as repeats" },
		{ "waiting", "waited for a silent peer" },
		{ "noted", "noted" },
		{ "not-fired", "not tried, as the fault did not fire" },
	};
	json_t *totals = json_object_get(summary, "totals");
	uint64_t runs =
		json_array_size(json_object_get(summary, "runs")) - number_of(totals, "untried");
	const char *separator = ":";

	(void)fprintf(out, "%" PRIu64 " run%s at %" PRIu64 " places in %.1f s", runs, plural(runs),
	              number_of(summary, "places"),
	              json_real_value(json_object_get(summary, "seconds")));
	for (size_t i = 0; i < ARRAY_SIZE(labels); i++) {
		if (!number_of(totals, labels[i][0]))
			continue;
		(void)fprintf(out, "%s %" PRIu64 " %s", separator, number_of(totals, labels[i][0]),
		              labels[i][1]);
		separator = ",";
	}
	(void)fputs(".\n", out);
	if (*text_of(summary, "stopped_by"))
		print_untried(out, summary);
	if (fresh)
		(void)fprintf(out, "%u finding%s", fresh, plural(fresh));
	else
		(void)fputs("No findings", out);
	if (known)
		(void)fprintf(out, ", besides %u known", known);
	(void)fputs(".\n", out);
}

void summary_print(json_t *summary, FILE *out)
{
	json_t *error = json_object_get(summary, "error");
	unsigned fresh = 0;
	unsigned known = 0;

	if (json_is_object(error)) {
		log_line("cannot explore: %s%s", text_of(error, "cause"),
		         *text_of(error, "output") ? ". Its output ends:" : "");
		print_lines(stderr, text_of(error, "output"), UINT32_MAX);
		return;
	}
	print_list(out, "Waiting for a silent peer, which is no finding:",
	           json_object_get(summary, "waiting"));
	print_list(out, "Notes, which are no findings:", json_object_get(summary, "notes"));
	for_each_item(finding, json_object_get(summary, "findings")) {
		if (flag_of(finding, "known"))
			say(out, "Known: %s: %s.", text_of(finding, "id"),
			    text_of(finding, "cause"));
		else
			summary_print_finding(finding, out);
		say(out, "%s", "");
		*(flag_of(finding, "known") ? &known : &fresh) += 1;
	}
	for_each_item(id, json_object_get(summary, "known_not_found"))
		say(out, "Known, but not found this time: %s", json_string_value(id));
	print_totals(out, summary, fresh, known);
}
