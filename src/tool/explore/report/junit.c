/* The summary as JUnit XML: a test case for each finding, and one for each kind of fault. */
#include "fault/kinds.h"
#include "tool/common/json.h"
#include "tool/common/memory.h"
#include "tool/explore/report/summary.h"

struct suite {
	FILE *cases;
	const char *command;
	unsigned tests, failures, errors, skipped;
};

/* XML has no way to hold invalid UTF-8, most control characters, or U+FFFE and U+FFFF. */
static void write_text(FILE *out, const char *bytes)
{
	json_t *valid = json_of_text(bytes);

	for (const char *text = json_string_value(valid); *text; text++) {
		if (strchr("<>&\"'", *text)) {
			(void)fprintf(out, "&#%d;", *text);
		} else if (strncmp(text, "\xef\xbf\xbe", 3) == 0 ||
		           strncmp(text, "\xef\xbf\xbf", 3) == 0) {
			(void)fputc('?', out);
			text += 2;
		} else {
			(void)fputc((uint8_t)*text < ' ' && !strchr("\n\t", *text) ? '?' : *text,
			            out);
		}
	}
	json_decref(valid);
}

static void write_attribute(FILE *out, const char *name, const char *value)
{
	(void)fprintf(out, " %s=\"", name);
	write_text(out, value);
	(void)fputc('"', out);
}

/* `element` is NULL for a case that passed. */
static void write_case(struct suite *suite, const char *name, const char *element,
                       const char *message, const char *body)
{
	FILE *out = suite->cases;

	suite->tests++;
	(void)fputs("    <testcase", out);
	write_attribute(out, "classname", suite->command);
	write_attribute(out, "name", name);
	if (!element) {
		(void)fputs("/>\n", out);
		return;
	}
	suite->failures += strcmp(element, "failure") == 0;
	suite->errors += strcmp(element, "error") == 0;
	suite->skipped += strcmp(element, "skipped") == 0;
	(void)fprintf(out, ">\n      <%s", element);
	write_attribute(out, "message", message);
	(void)fputc('>', out);
	write_text(out, body);
	(void)fprintf(out, "</%s>\n    </testcase>\n", element);
}

static void write_finding(struct suite *suite, const struct finding *finding)
{
	char *body = NULL;
	size_t length;
	FILE *out = memory_or_exit(open_memstream(&body, &length));

	summary_print_finding(finding, out);
	(void)fclose(out);
	write_case(suite, finding->observation.id, finding->is_known ? "skipped" : "failure",
	           finding->observation.cause, memory_or_exit(body));
	free(body);
}

static void write_cases(struct suite *suite, const struct summary *summary)
{
	const struct finding_list *findings = &summary->lists[LIST_FINDINGS];

	if (summary->error)
		write_case(suite, "no fault", "error", summary->error, summary->error_output);
	else
		write_case(suite, "no fault", summary->exploration->clean ? NULL : "skipped",
		           "untried", "");
	for (unsigned i = 0; i < findings->count; i++)
		write_finding(suite, findings->at[i]);
	/* A kind that met a finding has failed, and the finding's case says so once. */
	for (unsigned kind = 0; kind < FAULT_KIND_COUNT; kind++) {
		const struct totals *totals = &summary->kinds[kind];
		bool is_whole = totals->tried && !totals->verdicts[VERDICT_UNTRIED];

		if (totals->planned && !totals->verdicts[VERDICT_FINDING])
			write_case(suite, fault_kinds[kind].name, is_whole ? NULL : "skipped",
			           totals_describe(totals), "");
	}
}

static void write_property(FILE *out, const char *name, unsigned value)
{
	(void)fprintf(out, "      <property name=\"%s\" value=\"%u\"/>\n", name, value);
}

void summary_write_junit(const struct summary *summary, FILE *out)
{
	char *cases = NULL;
	size_t length;
	struct suite suite = { .cases = memory_or_exit(open_memstream(&cases, &length)),
		               .command = summary->command };

	write_cases(&suite, summary);
	(void)fclose(suite.cases);
	(void)fprintf(out,
	              "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
	              "  <testsuite name=\"shadownic explore\" tests=\"%u\" failures=\"%u\" "
	              "errors=\"%u\" skipped=\"%u\" time=\"%.3f\">\n    <properties>\n",
	              suite.tests, suite.failures, suite.errors, suite.skipped, summary->seconds);
	write_property(out, "planned", summary->totals.planned);
	write_property(out, "tried", summary->totals.tried);
	for (unsigned i = 0; i < VERDICT_COUNT; i++)
		write_property(out, verdict_names[i], summary->totals.verdicts[i]);
	(void)fprintf(out,
	              "    </properties>\n%s    <system-out>%s.</system-out>\n  </testsuite>\n"
	              "</testsuites>\n",
	              (char *)memory_or_exit(cases), totals_describe(&summary->totals));
	free(cases);
}
