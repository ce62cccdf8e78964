/* The summary as a page: the verdict, how much was tried, the map, the findings and the notes. */
#include "tool/explore/page/page.h"

#include "tool/explore/replay.h"

/* From left to right, in the bar of how the runs ended. */
static const enum verdict shares[] = { VERDICT_FINDING, VERDICT_SKIPPED,  VERDICT_WAITING,
	                               VERDICT_NOTED,   VERDICT_SURVIVED, VERDICT_NOT_FIRED,
	                               VERDICT_UNTRIED };

/* The new findings come first. */
unsigned page_finding_number(const struct summary *summary, const char *id)
{
	const struct finding_list *findings = &summary->lists[LIST_FINDINGS];
	unsigned counts[2] = { 0, summary->new_findings };

	for (unsigned i = 0; i < findings->count; i++) {
		unsigned number = ++counts[findings->at[i]->is_known];

		if (strcmp(findings->at[i]->observation.id, id) == 0)
			return number;
	}
	return 0;
}

static const char *describe_verdict(const struct summary *summary)
{
	unsigned known = summary->lists[LIST_FINDINGS].count - summary->new_findings;
	const char *besides = known ? arena_format(", besides %u known", known) : "";

	if (summary->error)
		return "Cannot explore";
	if (summary->new_findings)
		return arena_format("%u finding%s%s", summary->new_findings,
		                    plural(summary->new_findings), besides);
	return arena_format(
		"%s%s", summary->has_passed ? "No findings" : "Stopped with no findings", besides);
}

static void write_head(FILE *out, const struct summary *summary)
{
	html_print(out,
	           "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
	           "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
	           "style-src 'unsafe-inline'\">\n"
	           "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
	           "<title>%s: %s</title>\n",
	           describe_verdict(summary), arena_format("%.100s", summary->command));
	(void)fprintf(out, "<style>\n%s</style>\n</head>\n", page_style);
}

static void write_totals(FILE *out, const struct summary *summary)
{
	const struct totals *totals = &summary->totals;
	unsigned places = summary->exploration->plan.point_count;

	html_print(out, "<p><strong>%s</strong>%s in %s s.", totals_describe(totals),
	           places ? arena_format(" at %u place%s,", places, plural(places)) : "",
	           arena_format("%.1f", summary->seconds));
	if (summary->carried_over)
		html_print(out, " Earlier explorations made %u of them.", summary->carried_over);
	if (summary->stopped_by)
		html_print(out, " Stopped by the %s.", summary->stopped_by);
	html_print(out, "</p>\n<div class=\"bar\" aria-hidden=\"true\">");
	for (size_t i = 0; i < ARRAY_SIZE(shares); i++) {
		if (totals->verdicts[shares[i]])
			html_print(out, "<i class=\"%s\" style=\"flex:%u\"></i>",
			           verdict_names[shares[i]], totals->verdicts[shares[i]]);
	}
	html_print(out, "</div>\n<ul class=\"legend\">\n");
	for (size_t i = 0; i < ARRAY_SIZE(shares); i++) {
		if (totals->verdicts[shares[i]])
			html_print(out, "<li><i class=\"%s\"></i> <b>%u</b> %s\n",
			           verdict_names[shares[i]], totals->verdicts[shares[i]],
			           verdict_phrases[shares[i]]);
	}
	html_print(out, "</ul>\n");
}

static void write_link(FILE *out, const struct summary *summary, const struct finding *finding)
{
	const struct observation *observation = &finding->observation;

	html_print(
		out,
		"<li><a href=\"#%s\"><b class=\"number%s\">%u</b> <span class=\"type\">%s</span> "
		"<span>%s%s.</span></a>\n",
		observation->id, finding->is_known ? " known" : "",
		page_finding_number(summary, observation->id),
		observation_types[observation->type].name, finding->is_known ? "Known: " : "",
		observation->cause);
}

static void write_each_finding(FILE *out, const struct summary *summary,
                               void (*write)(FILE *, const struct summary *,
                                             const struct finding *))
{
	const struct finding_list *findings = &summary->lists[LIST_FINDINGS];

	for (unsigned is_known = 0; is_known <= 1; is_known++) {
		for (unsigned i = 0; i < findings->count; i++) {
			if (findings->at[i]->is_known == is_known)
				write(out, summary, findings->at[i]);
		}
	}
}

static void write_header(FILE *out, const struct summary *summary)
{
	html_print(out,
	           "<header id=\"top\" class=\"%s\">\n<p class=\"product\">shadownic "
	           "explore</p>\n<h1>%s</h1>\n"
	           "<p class=\"command\"><code>%s</code></p>\n",
	           summary->has_passed                        ? "passed"
	           : summary->new_findings && !summary->error ? "failed"
	                                                      : "unfinished",
	           describe_verdict(summary), summary->command);
	if (summary->error)
		html_print(out, "<p><strong>Why:</strong> %s.</p>\n", summary->error);
	if (*summary->error_output)
		html_print(out, "<pre>\n%s</pre>\n", summary->error_output);
	if (summary->totals.planned)
		write_totals(out, summary);
	if (summary->lists[LIST_FINDINGS].count) {
		html_print(out, "<nav aria-label=\"Findings\"><ol>\n");
		write_each_finding(out, summary, write_link);
		html_print(out, "</ol></nav>\n");
	}
	for (unsigned i = 0; i < summary->known_not_found.count; i++)
		html_print(
			out,
			"<p class=\"aside\">Known, but not found this time: <code>%s</code></p>\n",
			summary->known_not_found.at[i]);
	html_print(out, "</header>\n");
}

static void write_notes(FILE *out, const char *heading, const struct finding_list *list)
{
	if (!list->count)
		return;
	html_print(out, "<section class=\"notes\">\n<h2>%s</h2>\n<ul>\n", heading);
	for (unsigned i = 0; i < list->count; i++) {
		const struct finding *note = list->at[i];

		html_print(out, "<li>%s. <span class=\"aside\">%u run%s", note->observation.cause,
		           note->runs, plural(note->runs));
		if (note->rules)
			html_print(out, ", as with <code>--fault %s%s</code>",
			           shell_line((const char *[]){ note->rules, NULL }),
			           note->is_strict_only ? " --strict" : "");
		html_print(out, "</span>\n");
	}
	html_print(out, "</ul>\n</section>\n");
}

void summary_write_html(const struct summary *summary, FILE *out)
{
	write_head(out, summary);
	html_print(out, "<body>\n");
	write_header(out, summary);
	html_print(out, "<main>\n");
	page_write_map(out, summary);
	write_each_finding(out, summary, page_write_finding);
	write_notes(out, "Waiting for a silent peer, which is no finding",
	            &summary->lists[LIST_WAITING]);
	write_notes(out, "Notes, which are no findings", &summary->lists[LIST_NOTES]);
	html_print(out,
	           "</main>\n<footer>shadownic " SHADOWNIC_VERSION "</footer>\n</body>\n</html>\n");
}
