/* The summary as JUnit XML: a test case for each finding, and one for each kind of fault. */
#include <inttypes.h>

#include "tool/common/memory.h"
#include "tool/explore/exploration.h"

struct suite {
	FILE *cases;
	const char *command;
	unsigned tests, failures, errors, skipped;
};

/* The text is valid UTF-8. XML has no way to hold most control characters, or U+FFFE and U+FFFF. */
static void write_text(FILE *out, const char *text)
{
	for (; *text; text++) {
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

static void write_finding(struct suite *suite, json_t *finding)
{
	char *body = NULL;
	size_t length;
	FILE *out = memory_or_exit(open_memstream(&body, &length));

	summary_print_finding(finding, out);
	(void)fclose(out);
	write_case(suite, text_of(finding, "id"), flag_of(finding, "known") ? "skipped" : "failure",
	           text_of(finding, "cause"), memory_or_exit(body));
	free(body);
}

static void write_cases(struct suite *suite, json_t *summary)
{
	json_t *error = json_object_get(summary, "error");
	const char *kind;
	json_t *totals;
	char message[64];

	if (json_is_object(error))
		write_case(suite, "no fault", "error", text_of(error, "cause"),
		           text_of(error, "output"));
	else
		write_case(suite, "no fault", number_of(summary, "places") ? NULL : "skipped",
		           "untried", "");
	for_each_item(finding, json_object_get(summary, "findings"))
		write_finding(suite, finding);
	/* A kind that met a finding has failed, and the finding's case says so once. */
	json_object_foreach(json_object_get(summary, "kinds"), kind, totals) {
		(void)snprintf(message, sizeof(message), "%" PRIu64 " runs untried",
		               number_of(totals, "untried"));
		if (!number_of(totals, "finding"))
			write_case(suite, kind, number_of(totals, "untried") ? "skipped" : NULL,
			           message, "");
	}
}

void summary_write_junit(json_t *summary, FILE *out)
{
	char *cases = NULL;
	size_t length;
	struct suite suite = { .cases = memory_or_exit(open_memstream(&cases, &length)),
		               .command = text_of(summary, "command") };

	write_cases(&suite, summary);
	(void)fclose(suite.cases);
	(void)fprintf(out,
	              "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
	              "  <testsuite name=\"shadownic explore\" tests=\"%u\" failures=\"%u\" "
	              "errors=\"%u\" "
	              "skipped=\"%u\" time=\"%.3f\">\n%s  </testsuite>\n</testsuites>\n",
	              suite.tests, suite.failures, suite.errors, suite.skipped,
	              json_real_value(json_object_get(summary, "seconds")),
	              (char *)memory_or_exit(cases));
	free(cases);
}
