/* Whether a run or a job did what was asked of it. */
#pragma once

#include "tool/common/child.h"
#include "tool/common/options.h"
#include "tool/common/snapshot.h"

enum {
	EXPECT_NOTHING = -1,
	EXPECT_NONZERO = -2,
};

struct demands {
	int exit_status; /* or one of the two above */
	bool needs_traffic;
};

int demands_parse_exit(const char *text, int *status, struct parse_error *why);

/* From the options, or else the variables. Returns 0, or an errno after saying why. */
int demands_read(struct demands *demands, const struct options *options);

/* Whether the rule had to fire. Only `verify` answers for injected ones. */
bool exit_checks_require(const struct snapshot_rule *rule, bool with_injected);

/* Each says what is amiss, and returns whether all is well. The first also prints the totals. */
bool check_rules(const struct snapshot *snapshot, bool with_injected);
bool check_traffic(const struct snapshot *snapshot, const struct demands *demands);
bool check_exit(const struct child_outcome *outcome, const struct demands *demands);
