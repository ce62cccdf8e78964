/* A copy of run stats and stats files at one moment, for the exit checks, a report or `status`. */
#pragma once

#include "diag/run_stats.h"
#include "diag/stats_file.h"
#include "fabric/host_faults.h"

struct snapshot_rule {
	char *text;
	uint64_t key;
	uint64_t firings;
	unsigned flags;
	enum rule_origin origin;
};

struct wr_counts {
	uint64_t posted;
	uint64_t outcomes[OUTCOME_COUNT];
};

/* Zero it, then fill it with the snapshot_add_*() functions. */
struct snapshot {
	struct snapshot_rule *rules;
	unsigned rule_count;
	struct stats_copy *processes;
	unsigned process_count;
	unsigned processes_omitted;
	struct host_fault *host_faults;
	unsigned host_fault_count;
};

void snapshot_add_rules(struct snapshot *snapshot, const struct run_stats *run_stats);
/* Adds the processes, alive or dead, whose stats files are linked into the run stats. */
void snapshot_add_kept_processes(struct snapshot *snapshot, const struct run_stats *run_stats);
void snapshot_add_running_processes(struct snapshot *snapshot, const char *folder);
void snapshot_add_host_faults(struct snapshot *snapshot, const char *folder);
void snapshot_free(struct snapshot *snapshot);

/* The rule with that run_stats_key(), or NULL. */
const struct snapshot_rule *snapshot_find_rule(const struct snapshot *snapshot, uint64_t key);

bool entry_has_counters(const struct stats_entry *entry);
struct wr_counts wr_counts_of(const struct wr_totals *totals);
uint64_t wr_counts_outstanding(const struct wr_counts *counts);

/* Sums the counters of all of a process's QPs and SRQs, including destroyed ones. */
void process_wr_counts(const struct stats_copy *process, struct wr_counts *sends,
                       struct wr_counts *receives);

/* Describes for the user which path the process's WRITEs and READs take, and why. */
const char *process_data_path(const struct stats_header *header);
