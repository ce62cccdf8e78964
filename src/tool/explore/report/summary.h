/* The result of an exploration, and its four forms: text, JSON, JUnit and HTML. */
#pragma once

#include <stdio.h>

#include "tool/explore/exploration.h"

struct totals {
	unsigned verdicts[VERDICT_COUNT];
	unsigned planned;
	unsigned tried; /* the fault fired, or the run could only have repeated a finding */
};

struct summary {
	const struct exploration *exploration;
	const char *command;
	double seconds;
	bool has_passed;
	const char *error; /* why the command was not explored, or NULL */
	const char *error_output;
	const char *stopped_by; /* NULL if nothing is left to try */

	struct finding_list lists[LIST_COUNT];
	unsigned new_findings; /* those that --known does not accept */
	struct known_ids known_not_found;

	struct totals totals;
	struct totals faults; /* the runs that do more than try a seed or a second device */
	struct totals kinds[FAULT_KIND_COUNT];
	unsigned carried_over; /* runs, from --state */
};

/* What follows a count of runs, as in "3 survived". */
extern const char *const verdict_phrases[VERDICT_COUNT];

/* It is in the arena. */
const struct summary *summary_of(const struct exploration *exploration);

/* "Tried 10 of 40 runs (25%)" */
const char *totals_describe(const struct totals *totals);

void summary_print(const struct summary *summary, FILE *out);
void summary_print_finding(const struct finding *finding, FILE *out);
void summary_write_json(const struct summary *summary, FILE *out);
void summary_write_junit(const struct summary *summary, FILE *out);
void summary_write_html(const struct summary *summary, FILE *out);
