/* What records and accounts say at one moment, for a verdict, a report or `status`. */
#pragma once

#include "diag/run_stats.h"
#include "diag/stats_file.h"
#include "fabric/host_faults.h"

struct surveyed_rule {
	char *text;
	uint64_t key;
	uint64_t firings;
	unsigned marks;
	enum rule_origin origin;
};

struct wr_counts {
	uint64_t posted;
	uint64_t fates[FATE_COUNT];
};

/* It starts out zeroed. */
struct survey {
	struct surveyed_rule *rules;
	unsigned rule_count;
	struct account_copy *processes;
	unsigned process_count;
	unsigned processes_omitted;
	struct host_fault *host_faults;
	unsigned host_fault_count;
};

void survey_add_rules(struct survey *survey, const struct record *record);
void survey_add_kept_processes(struct survey *survey, const struct record *record);
void survey_add_running_processes(struct survey *survey, const char *folder);
void survey_add_host_faults(struct survey *survey, const char *folder);
void survey_free(struct survey *survey);

/* The rule with that record_key(), or NULL. */
const struct surveyed_rule *survey_find_rule(const struct survey *survey, uint64_t key);

bool entry_has_ledger(const struct account_entry *entry);
struct wr_counts wr_counts_of(const struct wr_totals *totals);
uint64_t wr_counts_outstanding(const struct wr_counts *counts);

/* Over all of a process's QPs and SRQs, living or destroyed. */
void process_wr_counts(const struct account_copy *process, struct wr_counts *sends,
                       struct wr_counts *receives);

/* In words for people: how its WRITEs and READs travel, and why. */
const char *process_data_path(const struct account_header *header);
