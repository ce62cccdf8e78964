/* Turns options into the variables that put a process on the device. */
#pragma once

#include <limits.h>

#include "diag/run_stats.h"
#include "fault/rule.h"
#include "tool/common/options.h"

struct environment {
	char fabric_folder[PATH_MAX];
	struct settings settings;
	struct fault_rule_list faults; /* the inherited rules, then those of the options */
	unsigned inherited_faults;
	struct run_stats_set outer; /* of the runs and the job that we are inside of */
};

/*
 * Lays the options over the variables that we inherited, checks the result, and sets it in our own
 * environment. Returns 0, or an errno after saying why. Free the zeroed `environment` either way.
 */
int environment_apply(struct environment *environment, const struct options *options);

/* Whether it falls to us to see that this rule fires, and not to a run or a job around us. */
bool environment_owes(const struct environment *environment, unsigned index);

/* Enters those rules in a record, and names it to the program. Returns 0, or an errno after saying
 * why. */
int environment_add_run_stats(const struct environment *environment,
                              const struct run_stats *run_stats);

/* Prints the seed, if a rule of ours is random. */
void environment_print_seed(const struct environment *environment);

void environment_free(struct environment *environment);

/* Returns 0, or an errno after saying why. */
int environment_set(const char *name, const char *value);
