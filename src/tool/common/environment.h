/* Turns options into the environment variables that make a program use shadownic. */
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
	struct run_stats_set enclosing_runs; /* of the enclosing runs and job */
};

/*
 * Overrides the inherited variables with the options, checks the result, and sets it in our own
 * environment. `environment` must be zeroed. Returns 0, or logs the error and returns an errno;
 * call environment_free() either way.
 */
int environment_apply(struct environment *environment, const struct options *options);

/* Whether this command must check that the rule fires, because no enclosing run or job does. */
bool must_check_rule_fires(const struct environment *environment, unsigned index);

/*
 * Adds the rules that this command must check to `run_stats`, and sets the variable by which the
 * program finds `run_stats`. Returns 0, or logs the error and returns an errno.
 */
int environment_add_run_stats(const struct environment *environment,
                              const struct run_stats *run_stats);

/* Prints the seed, if any of the rules that this command must check is random. */
void environment_print_seed(const struct environment *environment);

void environment_free(struct environment *environment);

/* Sets a variable. Returns 0, or logs the error and returns an errno. */
int environment_set(const char *name, const char *value);
