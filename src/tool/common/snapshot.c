/*
 * Builds a snapshot: a copy of the rules' counts and the processes' stats files at one moment, for
 * `status`, the report and the exit checks. The counts come from the run stats, the shared folder
 * of each `shadownic run` or job.
 */
#include "tool/common/snapshot.h"

#include <errno.h>

#include "tool/common/memory.h"

/*
 * Merges one run's count of a rule into another's. Returns false if they stay two rows.
 * RULE_MUST_FIRE marks the run that checks the rule. A run nested with it counts the same firings.
 */
static bool merge_rule(struct snapshot_rule *known, const struct snapshot_rule *rule)
{
	bool both_check = known->flags & rule->flags & RULE_MUST_FIRE;

	/* Two runs that each set the rule by an option have a rule each. */
	if (known->key != rule->key || (both_check && rule->origin == ORIGIN_SETTINGS))
		return false;
	if (both_check) /* each counted its own processes */
		known->firings += rule->firings;
	else if (rule->flags & RULE_MUST_FIRE) /* the run that checks it has the true count */
		known->firings = rule->firings;
	else if (!(known->flags & RULE_MUST_FIRE)) /* neither does: take the fuller count */
		known->firings = max_u64(known->firings, rule->firings);
	known->flags |= rule->flags;
	return true;
}

void snapshot_add_rules(struct snapshot *snapshot, const struct run_stats *run_stats)
{
	unsigned known_count = snapshot->rule_count;

	for (unsigned i = 0; i < RUN_STATS_MAX_RULES && run_stats->tally->rules[i].key; i++) {
		const struct run_stats_rule *tally = &run_stats->tally->rules[i];
		struct snapshot_rule rule = {
			.key = tally->key,
			.firings = tally->firings,
			.flags = tally->flags,
			.origin = tally->origin % ORIGIN_COUNT, /* any process can write to it */
		};
		bool was_merged = false;

		if (!rule.firings && !(rule.flags & RULE_MUST_FIRE))
			continue;
		for (unsigned j = 0; !was_merged && j < known_count; j++)
			was_merged = merge_rule(&snapshot->rules[j], &rule);
		rule.text = was_merged ? NULL : run_stats_rule_text(run_stats, tally);
		if (rule.text)
			APPEND(snapshot->rules, snapshot->rule_count, rule);
	}
}

static void add_process(const struct stats_visit *stats, void *context)
{
	struct snapshot *snapshot = context;
	struct stats_copy copy;
	int error = stats_file_copy(stats, &copy);

	if (!error) {
		APPEND(snapshot->processes, snapshot->process_count, copy);
		return;
	}
	log_line("cannot read %s: %s", stats->path,
	         error == EPROTO ? "it is from another version" : strerror(error));
	snapshot->processes_omitted++;
}

static void add_if_running(const struct stats_visit *stats, void *context)
{
	if (stats->is_alive)
		add_process(stats, context);
}

static int compare_starts(const void *a, const void *b)
{
	const struct stats_header *first = ((const struct stats_copy *)a)->header;
	const struct stats_header *second = ((const struct stats_copy *)b)->header;

	if (first->start_ns != second->start_ns)
		return first->start_ns < second->start_ns ? -1 : 1;
	return (first->pid > second->pid) - (first->pid < second->pid);
}

/* Sorts oldest first, and drops the duplicates of a process that several runs have kept. */
static void sort_processes(struct snapshot *snapshot)
{
	struct stats_copy *all = snapshot->processes;
	unsigned unique = 0;

	if (all)
		qsort(all, snapshot->process_count, sizeof(*all), compare_starts);
	for (unsigned i = 0; all && i < snapshot->process_count; i++) {
		if (unique > 0 && compare_starts(&all[unique - 1], &all[i]) == 0)
			free(all[i].header);
		else
			all[unique++] = all[i];
	}
	snapshot->process_count = unique;
}

void snapshot_add_kept_processes(struct snapshot *snapshot, const struct run_stats *run_stats)
{
	unsigned started = run_stats->tally->processes;

	stats_files_visit(run_stats->path, add_process, snapshot);
	snapshot->processes_omitted += started - min_u32(started, run_stats->tally->max_processes);
	sort_processes(snapshot);
}

void snapshot_add_running_processes(struct snapshot *snapshot, const char *folder)
{
	stats_files_visit(folder, add_if_running, snapshot);
	sort_processes(snapshot);
}

static void add_host_fault(const struct host_fault *fault, void *context)
{
	struct snapshot *snapshot = context;

	APPEND(snapshot->host_faults, snapshot->host_fault_count, *fault);
}

void snapshot_add_host_faults(struct snapshot *snapshot, const char *folder)
{
	host_faults_visit(folder, add_host_fault, snapshot);
}

void snapshot_free(struct snapshot *snapshot)
{
	for (unsigned i = 0; i < snapshot->rule_count; i++)
		free(snapshot->rules[i].text);
	for (unsigned i = 0; i < snapshot->process_count; i++)
		free(snapshot->processes[i].header);
	free(snapshot->rules);
	free(snapshot->processes);
	free(snapshot->host_faults);
}

const struct snapshot_rule *snapshot_find_rule(const struct snapshot *snapshot, uint64_t key)
{
	for (unsigned i = 0; i < snapshot->rule_count; i++) {
		if (snapshot->rules[i].key == key)
			return &snapshot->rules[i];
	}
	return NULL;
}

/* An object whose creation failed has no QP or SRQ number. */
bool entry_has_counters(const struct stats_entry *entry)
{
	return (entry->use == ENTRY_OBJECT || entry->use == ENTRY_DESTROYED ||
	        entry->use == ENTRY_OBJECT_SUM) &&
	       entry->counters.number && entry->kind < STATS_KIND_COUNT;
}

static uint64_t retired_count(const struct wr_counts *counts)
{
	uint64_t sum = 0;

	for (unsigned outcome = 0; outcome < OUTCOME_COUNT; outcome++)
		sum += counts->outcomes[outcome];
	return sum;
}

struct wr_counts wr_counts_of(const struct wr_totals *totals)
{
	struct wr_counts counts;

	for (unsigned outcome = 0; outcome < OUTCOME_COUNT; outcome++)
		counts.outcomes[outcome] = totals->outcomes[outcome];
	/* A running process goes on posting while its file is copied. */
	counts.posted = max_u64(totals->posted, retired_count(&counts));
	return counts;
}

uint64_t wr_counts_outstanding(const struct wr_counts *counts)
{
	return counts->posted - retired_count(counts);
}

static void add_counts(struct wr_counts *sum, const struct wr_totals *totals)
{
	struct wr_counts counts = wr_counts_of(totals);

	sum->posted += counts.posted;
	for (unsigned outcome = 0; outcome < OUTCOME_COUNT; outcome++)
		sum->outcomes[outcome] += counts.outcomes[outcome];
}

void process_wr_counts(const struct stats_copy *process, struct wr_counts *sends,
                       struct wr_counts *receives)
{
	*sends = *receives = (struct wr_counts){ 0 };
	for (size_t i = 0; i < process->count; i++) {
		if (entry_has_counters(&process->entries[i])) {
			add_counts(sends, &process->entries[i].counters.sends);
			add_counts(receives, &process->entries[i].counters.receives);
		}
	}
}

const char *process_data_path(const struct stats_header *header)
{
	switch (atomic_load(&header->direct.disabled)) {
	case DIRECT_DISABLED_BY_SETTING:
		return "rings, because of --direct never";
	case DIRECT_DISABLED_BY_KERNEL:
		return "rings to some peers, as the kernel forbids process_vm_writev (Yama, "
		       "seccomp or another user)";
	case DIRECT_DISABLED_BY_NAMESPACE:
		return "rings to some peers, as they are in another PID namespace";
	default:
		return header->direct.placed
		               ? "rings and direct placement"
		               : "rings, as no WRITE or READ has needed direct placement";
	}
}
