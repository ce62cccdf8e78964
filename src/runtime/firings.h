/*
 * The record of a rule's firings, which is kept in two steps. firings_count() runs before the fault
 * takes effect, often under the device's lock, and only stores to memory. firings_report() does
 * the I/O once that lock has been released.
 */
#pragma once

#include "diag/run_stats.h"
#include "fault/faults.h"

struct loaded_rule;
struct rule_set;

struct firing_record {
	/* The counts are in shared mappings, so they survive the process however it ends. */
	struct run_stats_rule *tallies[RUN_STATS_MAX_NESTING + 1]; /* for each run; NULL if full */
	struct stats_entry *_Atomic stats_entry; /* for the report's list, or NULL */

	/* The lock of `struct faults` guards these two. */
	bool has_fired;
	bool is_in_report;

	/* What firings_report() has left to do. */
	_Atomic uint64_t unreported_devices; /* a bit for each device on which the rule fired */
	atomic_bool needs_log_line;
	struct loaded_rule *next_unreported;
};

/* Reserves the rule's entry in the stats file, if that file exists by now. It may do I/O. */
void firings_reserve_stats(struct loaded_rule *loaded);
/* Frees that entry if it was never used. The rule must be unable to fire. */
void firings_release_stats(struct loaded_rule *loaded);

/* The `fired` hook of struct fault_hooks. `rule_set` is the struct rule_set that holds the rule. */
void firings_count(void *rule_set, const struct fault_rule *rule,
                   const struct fault_context *context);

/*
 * The `report` hook. It logs each rule's first firing, and publishes firings with scope=host to the
 * other processes. If another thread is doing so, it waits for that thread, for a second at most.
 */
void firings_report(void *rule_set);

void firings_after_fork_in_child(void);
