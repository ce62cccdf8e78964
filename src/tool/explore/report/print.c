/* The summary as text. */
#include <inttypes.h>
#include <stdarg.h>
#include <unistd.h>

#include "config/settings.h"
#include "fault/kinds.h"
#include "tool/common/memory.h"
#include "tool/explore/replay.h"
#include "tool/explore/report/summary.h"

enum {
	MAX_THREADS_SHOWN = 8,
	MAX_FRAMES_SHOWN = 16,
	MAX_CREATIONS_SHOWN = 3,
	MAX_REPORT_LINES = 40,
};

/* One line, in which no text of the program's can move the cursor. */
__attribute__((format(printf, 2, 3))) static void print_line(FILE *out, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);

	char *line = vformat_or_exit(format, arguments);

	va_end(arguments);
	for (const char *letter = line; *letter; letter++)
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
			print_line(out, "    %.*s", (int)length, text);
		text += length + (text[length] == '\n');
	}
}

static void print_frames(FILE *out, const struct frame_list *frames)
{
	for (unsigned i = 0; i < min_u32(frames->count, MAX_FRAMES_SHOWN); i++)
		print_line(out, "    %s", frame_describe(&frames->at[i]));
}

static void print_fault(FILE *out, const struct finding *finding)
{
	const struct fault_location *location = finding->location;
	char *rest = arena_text(finding->rules ? finding->rules : "none");

	for (const char *label = "Fault:"; rest; label = "Then:") {
		const char *rule = strsep(&rest, ";");

		print_line(out, "  %-8s %s%s", label, rule,
		           finding->is_strict_only && !rest ? ", only with --strict" : "");
	}
	if (!location)
		return;
	print_line(out, "  Struck:  %s%s%s, use %" PRIu64 " of %" PRIu64, location->verb,
	           location->frames.count ? " in " : "",
	           location->frames.count ? frame_describe(location->frames.at) : "", location->use,
	           location->uses);
	for (unsigned i = 1; i < min_u32(location->frames.count, MAX_FRAMES_SHOWN); i++)
		print_line(out, "           from %s", frame_describe(&location->frames.at[i]));
	if (strcmp(location->command_line, finding->observation.command_line) != 0)
		print_line(out, "           in the peer: %s", location->command_line);
}

static void print_id(FILE *out, const char *id)
{
	const char *terminal = getenv_nonempty("TERM");
	bool has_colour = isatty(fileno(out)) && !getenv_nonempty("NO_COLOR") && terminal &&
	                  strcmp(terminal, "dumb") != 0;

	(void)fprintf(out, has_colour ? "\033[1;31m%s\033[m" : "%s", id);
}

static void print_stacks(FILE *out, const struct observation *observation)
{
	if (observation->error_frames.count) {
		print_line(out, observation->type == OBSERVED_MISUSE ? "  Called from:"
		                                                     : "  Told of the error in:");
		print_frames(out, &observation->error_frames);
	}
	for (unsigned i = 0; i < min_u32(observation->thread_count, MAX_THREADS_SHOWN); i++) {
		const struct thread_report *thread = &observation->threads[i];

		if (thread->frames.count && !thread->id)
			print_line(out, i ? "  Another task:" : "  Stack:");
		else if (thread->frames.count)
			print_line(out, "  Thread %d%s:", thread->id,
			           thread->is_spinning ? ", spinning" : "");
		print_frames(out, &thread->frames);
	}
	for (unsigned i = 0; i < min_u32(observation->created_count, MAX_CREATIONS_SHOWN); i++) {
		print_line(out, "  Never destroyed, and created in:");
		print_frames(out, &observation->created[i]);
	}
}

void summary_print_finding(const struct finding *finding, FILE *out)
{
	const struct observation *observation = &finding->observation;

	print_id(out, observation->id);
	print_line(out, ": %s.", observation->cause);
	print_line(out, "  Process: %s", observation->command_line);
	print_fault(out, finding);
	for (unsigned i = 0; i < observation->diagnosis_count; i++)
		print_line(out, "  %-8s %s", i ? "" : "Why:", observation->diagnosis[i]);
	print_stacks(out, observation);
	if (observation->sanitizer) {
		print_lines(out, observation->sanitizer, MAX_REPORT_LINES);
	} else if (*finding->output) {
		print_line(out, "  Its output ends:");
		print_lines(out, finding->output, OUTPUT_LINES_KEPT + 1);
	}
	if (finding->runs > 1)
		print_line(out, "  Also reached by %u other run%s.", finding->runs - 1,
		           plural(finding->runs - 1));
	/* As it is, since the shell must get the same bytes. */
	(void)fprintf(out, "  Replay:  %s\n", finding->replay);
}

static void print_list(FILE *out, const char *heading, const struct finding_list *list)
{
	if (list->count)
		print_line(out, "%s", heading);
	for (unsigned i = 0; i < list->count; i++) {
		const struct finding *note = list->at[i];

		print_line(out, "  %s. %u run%s%s", note->observation.cause, note->runs,
		           plural(note->runs), note->rules ? ", as with:" : ".");
		if (note->rules)
			print_line(out, "    --fault %s%s",
			           shell_line((const char *[]){ note->rules, NULL }),
			           note->is_strict_only ? " --strict" : "");
	}
	if (list->count)
		print_line(out, "%s", "");
}

static void print_findings(FILE *out, const struct summary *summary)
{
	const struct finding_list *findings = &summary->lists[LIST_FINDINGS];

	for (unsigned i = 0; i < findings->count; i++) {
		const struct observation *observation = &findings->at[i]->observation;
		const char *known = known_find(&summary->exploration->known, observation);

		if (known)
			print_line(out, "Known: %s: %s.", observation->id, observation->cause);
		else
			summary_print_finding(findings->at[i], out);
		if (known && strcmp(known, observation->id) != 0)
			print_line(out,
			           "  %s accepts a whole group of bugs. To accept only this one, "
			           "list %s.",
			           known, observation->id);
		print_line(out, "%s", "");
	}
	for (unsigned i = 0; i < summary->known_not_found.count; i++)
		print_line(out, "Known, but not found this time: %s",
		           summary->known_not_found.at[i]);
}

static void print_untried(FILE *out, const struct summary *summary)
{
	const char *separator = ":";

	(void)fprintf(out, "Stopped by the %s, with %u runs untried", summary->stopped_by,
	              summary->totals.verdicts[VERDICT_UNTRIED]);
	for (unsigned kind = 0; kind < FAULT_KIND_COUNT; kind++) {
		unsigned untried = summary->kinds[kind].verdicts[VERDICT_UNTRIED];

		if (!untried)
			continue;
		(void)fprintf(out, "%s %u %s", separator, untried, fault_kinds[kind].name);
		separator = ",";
	}
	(void)fputs(".\n", out);
}

static void print_totals(FILE *out, const struct summary *summary)
{
	static const enum verdict order[] = {
		VERDICT_SURVIVED, VERDICT_FINDING, VERDICT_SKIPPED,
		VERDICT_WAITING,  VERDICT_NOTED,   VERDICT_NOT_FIRED
	};
	const struct totals *totals = &summary->totals;
	unsigned runs = totals->planned - totals->verdicts[VERDICT_UNTRIED];
	const char *separator = ":";

	(void)fprintf(out, "%u run%s at %u places in %.1f s", runs, plural(runs),
	              summary->exploration->plan.point_count, summary->seconds);
	for (size_t i = 0; i < ARRAY_SIZE(order); i++) {
		if (!totals->verdicts[order[i]])
			continue;
		(void)fprintf(out, "%s %u %s", separator, totals->verdicts[order[i]],
		              verdict_phrases[order[i]]);
		separator = ",";
	}
	(void)fputs(".\n", out);
	if (summary->stopped_by)
		print_untried(out, summary);
	print_line(out, "%s%s.", totals_describe(totals),
	           summary->carried_over ? arena_format(", with %u from earlier explorations",
	                                                summary->carried_over)
	                                 : "");
}

void summary_print(const struct summary *summary, FILE *out)
{
	unsigned known = summary->lists[LIST_FINDINGS].count - summary->new_findings;

	print_list(out, "Waiting for a silent peer, which is no finding:",
	           &summary->lists[LIST_WAITING]);
	print_list(out, "Notes, which are no findings:", &summary->lists[LIST_NOTES]);
	if (summary->totals.planned || summary->lists[LIST_FINDINGS].count || !summary->error) {
		print_findings(out, summary);
		print_totals(out, summary);
	}
	if (summary->error) {
		(void)fflush(out);
		log_line("cannot explore: %s%s", summary->error,
		         *summary->error_output ? ". Its output ends:" : "");
		print_lines(stderr, summary->error_output, UINT32_MAX);
		return;
	}
	if (summary->new_findings)
		(void)fprintf(out, "%u finding%s", summary->new_findings,
		              plural(summary->new_findings));
	else
		(void)fputs("No findings", out);
	if (known)
		(void)fprintf(out, ", besides %u known", known);
	(void)fputs(".\n", out);
}
