/* One finding on the page: its facts, timeline, stacks with their source, output and replay line.
 */
#include <inttypes.h>

#include "tool/explore/page/page.h"

enum {
	MAX_THREADS_SHOWN = 8,
	MAX_CREATIONS_SHOWN = 3,
};

static void write_facts(FILE *out, const struct finding *finding)
{
	const struct observation *observation = &finding->observation;
	const struct fault_location *location = finding->location;

	html_print(out, "<dl>\n<dt>Process<dd><code>%s</code>\n<dt>Fault",
	           observation->command_line);
	for (char *rest = arena_text(finding->rules ? finding->rules : "none"); rest;)
		html_print(out, "<dd><code>%s</code>", strsep(&rest, ";"));
	if (finding->is_strict_only)
		html_print(out, ", only with <code>--strict</code>");
	if (location)
		html_print(out, "\n<dt>Struck<dd><code>%s</code>, use %s", location->verb,
		           arena_format("%" PRIu64 " of %" PRIu64, location->use, location->uses));
	if (location && strcmp(location->command_line, observation->command_line) != 0)
		html_print(out, ", in the peer <code>%s</code>", location->command_line);
	for (unsigned i = 0; i < observation->diagnosis_count; i++) {
		if (i == 0)
			html_print(out, "\n<dt>Why");
		html_print(out, "<dd>%s", observation->diagnosis[i]);
	}
	html_print(out, "\n</dl>\n");
}

static const char *stack_heading(const struct observation *observation, unsigned index)
{
	const struct thread_report *thread = &observation->threads[index];
	const char *doing = observation->type == OBSERVED_CRASH     ? "crashes"
	                    : observation->type == OBSERVED_WARNING ? "warns"
	                    : thread->is_spinning                   ? "spins"
	                                                            : "waits";

	if (!thread->id)
		return index ? "Another task" : arena_format("Where the kernel %s", doing);
	return index ? arena_format("Thread %d%s", thread->id,
	                            thread->is_spinning ? ", spinning" : "")
	             : arena_format("Where thread %d %s", thread->id, doing);
}

static void write_stacks(FILE *out, const struct finding *finding)
{
	const struct observation *observation = &finding->observation;

	html_print(out, "<div class=\"stacks\">\n");
	for (unsigned i = 0; i < min_u32(observation->thread_count, MAX_THREADS_SHOWN); i++)
		page_write_stack(out, stack_heading(observation, i),
		                 &observation->threads[i].frames, i == 0);
	if (finding->location)
		page_write_stack(out, "Where the fault struck", &finding->location->frames, true);
	page_write_stack(out,
	                 observation->type == OBSERVED_MISUSE ? "Where it was called"
	                                                      : "Where it was told of the error",
	                 &observation->error_frames, true);
	for (unsigned i = 0; i < min_u32(observation->created_count, MAX_CREATIONS_SHOWN); i++)
		page_write_stack(out, "Never destroyed, and created in", &observation->created[i],
		                 i == 0);
	html_print(out, "</div>\n");
}

/* A parser drops the newline after <pre> and <textarea>, so a text keeps one that it starts with.
 */
static void write_output(FILE *out, const char *heading, const char *text)
{
	if (text && *text)
		html_print(out, "<h3>%s</h3>\n<pre class=\"output\" tabindex=\"0\">\n%s</pre>\n",
		           heading, text);
}

/* With no script, only a text field lets the keyboard select just this line. */
static void write_replay(FILE *out, const char *line)
{
	html_print(out,
	           "<h3>Replay</h3>\n<textarea readonly rows=\"3\" spellcheck=\"false\" "
	           "aria-label=\"The command that replays this finding\">\n%s</textarea>\n",
	           line);
	if (!html_keeps_text(line))
		html_print(
			out,
			"<p class=\"aside\">This line has control characters, which are shown as "
			"signs. Copy it from the text or the JSON instead.</p>\n");
}

static void write_timeline(FILE *out, const struct timeline *timeline)
{
	html_print(out, "<h3>Timeline</h3>\n");
	if (timeline)
		page_write_timeline(out, timeline);
	else
		html_print(
			out,
			"<p class=\"aside\">None was recorded. That takes a replay under "
			"<code>--html</code> "
			"which shows the finding again, in a process that uses the library.</p>\n");
}

void page_write_finding(FILE *out, const struct summary *summary, const struct finding *finding)
{
	const struct observation *observation = &finding->observation;
	unsigned number = page_finding_number(summary, observation->id);

	html_print(out,
	           "<article id=\"%s\">\n<h2 id=\"finding-%u\"><b class=\"number%s\">%u</b> "
	           "<span>%s.</span></h2>\n"
	           "<p class=\"aside\"><code>%s</code>%s",
	           observation->id, number, finding->is_known ? " known" : "", number,
	           observation->cause, observation->id, finding->is_known ? " \u00b7 known" : "");
	if (finding->runs > 1)
		html_print(out, " \u00b7 met by %u runs", finding->runs);
	html_print(out, " \u00b7 <a href=\"#top\">to the top</a></p>\n");
	write_facts(out, finding);
	if (!summary->exploration->config.guest)
		write_timeline(out, observation->timeline);
	write_stacks(out, finding);
	write_output(out, "The sanitizer's report", observation->sanitizer);
	write_output(out, "The end of the output", finding->output);
	write_replay(out, finding->replay);
	html_print(out, "</article>\n");
}
