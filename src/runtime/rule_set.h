/* A process's rules, and the records of their firings. The caller serialises all calls. */
#pragma once

#include <limits.h>

#include "diag/run_stats.h"
#include "fault/faults.h"
#include "runtime/firings.h"

/*
 * A rule that this process holds. It is never freed, since `struct faults` and the devices may
 * still point at its rule.
 */
struct loaded_rule {
	struct fault_rule rule;
	struct loaded_rule *older;
	enum rule_origin origin;
	bool is_healed;
	/* With ORIGIN_HOST: see host_rules.c. */
	uint64_t host_fault_id;
	bool seen_in_this_sync;
	struct firing_record firings;
};

struct rule_set {
	struct faults faults;
	const struct settings *settings;
	struct loaded_rule *newest;
	struct run_stats_set enclosing_runs;
	struct loaded_rule *_Atomic unreported; /* rules that wait for firings_report() */
	unsigned rules_in_report;               /* the lock of `faults` guards it */
	bool serves_guest;                      /* set before loading */
	bool has_job;
	uint64_t publisher_id; /* identifies this process in the host faults that it publishes */
	char folder[PATH_MAX]; /* the fabric's; empty until it is needed */
};

/*
 * Fills a zeroed rule set with the rules of the environment. Returns 0, or an errno after saying
 * why.
 */
int rule_set_load(struct rule_set *rule_set, const struct settings *settings);

/* Returns 0, or an errno after saying why. */
int rule_set_find_folder(struct rule_set *rule_set);

/*
 * Whether the kind, `exe=`, `argv=`, `rank=` and `dev=` all fit this process. Respells `dev=` to
 * match.
 */
bool rule_set_is_meant_for(const struct rule_set *rule_set, struct fault_rule *rule);

/* Takes over the rule's strings, even if it fails. Returns 0 and the rule, or an errno. */
int rule_set_add(struct rule_set *rule_set, struct fault_rule *rule, enum rule_origin origin,
                 struct loaded_rule **added);

/* From now on, `verify` asks whether this injected rule has fired. */
void rule_set_require_firing(const struct rule_set *rule_set, const struct loaded_rule *loaded);

/* Returns whether the rule was still in force, or able to fire. */
bool rule_set_heal(struct rule_set *rule_set, struct loaded_rule *loaded);

/* Makes a firing hold for the whole fabric. Returns 0, or an errno after saying why. */
int rule_set_publish_to_host(const struct rule_set *rule_set, const struct fault_rule *rule,
                             const char *device, uint64_t publisher_id);
