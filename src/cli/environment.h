/* Turns options into the variables that put a process on the device. */
#pragma once

#include <limits.h>

#include "cli/options.h"

struct environment {
	char fabric_folder[PATH_MAX];
	struct fault_rule_list faults; /* the inherited rules, then those of the options */
	unsigned inherited_faults;
};

/*
 * Lays the options over the variables that we inherited, checks the result, and sets it in our own
 * environment. Returns 0, or an errno after saying why. Free the zeroed `environment` either way.
 */
int environment_apply(struct environment *environment, const struct options *options);

void environment_free(struct environment *environment);

/* Returns 0, or an errno after saying why. */
int environment_set(const char *name, const char *value);
