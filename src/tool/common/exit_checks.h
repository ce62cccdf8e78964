/*
 * The checks at the end of a run or a job: rules fired, traffic flowed, the exit status is right.
 */
#pragma once

#include "tool/common/child.h"
#include "tool/common/options.h"
#include "tool/common/snapshot.h"

enum {
	EXPECT_NOTHING = -1,
	EXPECT_NONZERO = -2,
};

struct exit_checks {
	int exit_status; /* or one of the two above */
	bool needs_traffic;
};

int exit_checks_parse_status(const char *text, int *status, struct parse_error *why);

/* Reads the options, or else their variables. Returns 0, or logs the error and returns an errno. */
int exit_checks_read(struct exit_checks *exit_checks, const struct options *options);

/* Whether the rule had to fire. Only `verify` passes `with_injected`, to check injected rules. */
bool rule_had_to_fire(const struct snapshot_rule *rule, bool with_injected);

/*
 * Each logs what is wrong, and returns whether the check passed. passes_rule_check() also logs how
 * often each rule fired.
 */
bool passes_rule_check(const struct snapshot *snapshot, bool with_injected);
bool passes_traffic_check(const struct snapshot *snapshot, const struct exit_checks *exit_checks);
bool passes_exit_check(const struct child_outcome *outcome, const struct exit_checks *exit_checks);
