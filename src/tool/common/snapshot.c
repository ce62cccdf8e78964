#include "tool/common/snapshot.h"

#include <errno.h>

#include "tool/common/memory.h"

/* Nested records count the same firings, while records that each owe a rule count different ones.
 */
static bool merge_rule(struct surveyed_rule *known, const struct surveyed_rule *rule)
{
	bool both_owe = known->marks & rule->marks & MARK_OWED;

	if (known->key != rule->key || (both_owe && rule->origin == ORIGIN_SETTINGS))
		return false;
	if (both_owe)
		known->firings += rule->firings;
	else if (rule->marks & MARK_OWED)
		known->firings = rule->firings;
	else if (!(known->marks & MARK_OWED))
		known->firings = max_u64(known->firings, rule->firings);
	known->marks |= rule->marks;
	return true;
}

void survey_add_rules(struct survey *survey, const struct record *record)
{
	unsigned known_count = survey->rule_count;

	for (unsigned i = 0; i < RECORD_MAX_RULES && record->tally->rules[i].key; i++) {
		const struct record_rule *tally = &record->tally->rules[i];
		struct surveyed_rule rule = {
			.key = tally->key,
			.firings = tally->firings,
			.marks = tally->marks,
			.origin = tally->origin % ORIGIN_COUNT,
		};
		bool is_new = rule.firings || (rule.marks & MARK_OWED);

		for (unsigned j = 0; is_new && j < known_count; j++)
			is_new = !merge_rule(&survey->rules[j], &rule);
		rule.text = is_new ? record_rule_text(record, tally) : NULL;
		if (rule.text)
			APPEND(survey->rules, survey->rule_count, rule);
	}
}

static void add_process(const struct account_visit *account, void *context)
{
	struct survey *survey = context;
	struct account_copy copy;
	int error = account_file_copy(account, &copy);

	if (!error) {
		APPEND(survey->processes, survey->process_count, copy);
		return;
	}
	log_line("cannot read %s: %s", account->path,
	         error == EPROTO ? "it is from another version" : strerror(error));
	survey->processes_omitted++;
}

static void add_if_running(const struct account_visit *account, void *context)
{
	if (account->is_alive)
		add_process(account, context);
}

static int compare_starts(const void *a, const void *b)
{
	const struct account_header *first = ((const struct account_copy *)a)->header;
	const struct account_header *second = ((const struct account_copy *)b)->header;

	if (first->start_ns != second->start_ns)
		return first->start_ns < second->start_ns ? -1 : 1;
	return (first->pid > second->pid) - (first->pid < second->pid);
}

/* Oldest first, and once each, however many records have kept them. */
static void sort_processes(struct survey *survey)
{
	struct account_copy *all = survey->processes;
	unsigned kept = 0;

	if (all)
		qsort(all, survey->process_count, sizeof(*all), compare_starts);
	for (unsigned i = 0; all && i < survey->process_count; i++) {
		if (kept > 0 && compare_starts(&all[kept - 1], &all[i]) == 0)
			free(all[i].header);
		else
			all[kept++] = all[i];
	}
	survey->process_count = kept;
}

void survey_add_kept_processes(struct survey *survey, const struct record *record)
{
	unsigned started = record->tally->processes;

	account_files_visit(record->path, add_process, survey);
	survey->processes_omitted += started - min_u32(started, record->tally->max_processes);
	sort_processes(survey);
}

void survey_add_running_processes(struct survey *survey, const char *folder)
{
	account_files_visit(folder, add_if_running, survey);
	sort_processes(survey);
}

static void add_host_fault(const struct host_fault *fault, void *context)
{
	struct survey *survey = context;

	APPEND(survey->host_faults, survey->host_fault_count, *fault);
}

void survey_add_host_faults(struct survey *survey, const char *folder)
{
	host_faults_visit(folder, add_host_fault, survey);
}

void survey_free(struct survey *survey)
{
	for (unsigned i = 0; i < survey->rule_count; i++)
		free(survey->rules[i].text);
	for (unsigned i = 0; i < survey->process_count; i++)
		free(survey->processes[i].header);
	free(survey->rules);
	free(survey->processes);
	free(survey->host_faults);
}

const struct surveyed_rule *survey_find_rule(const struct survey *survey, uint64_t key)
{
	for (unsigned i = 0; i < survey->rule_count; i++) {
		if (survey->rules[i].key == key)
			return &survey->rules[i];
	}
	return NULL;
}

bool entry_has_ledger(const struct account_entry *entry)
{
	return (entry->use == ENTRY_OBJECT || entry->use == ENTRY_DESTROYED ||
	        entry->use == ENTRY_OBJECT_SUM) &&
	       entry->ledger.number && entry->kind < ACCOUNT_KIND_COUNT;
}

static uint64_t with_fate(const struct wr_counts *counts)
{
	uint64_t sum = 0;

	for (unsigned fate = 0; fate < FATE_COUNT; fate++)
		sum += counts->fates[fate];
	return sum;
}

struct wr_counts wr_counts_of(const struct wr_totals *totals)
{
	struct wr_counts counts;

	for (unsigned fate = 0; fate < FATE_COUNT; fate++)
		counts.fates[fate] = totals->fates[fate];
	/* A running process goes on posting while its file is copied. */
	counts.posted = max_u64(totals->posted, with_fate(&counts));
	return counts;
}

uint64_t wr_counts_outstanding(const struct wr_counts *counts)
{
	return counts->posted - with_fate(counts);
}

static void add_counts(struct wr_counts *sum, const struct wr_totals *totals)
{
	struct wr_counts counts = wr_counts_of(totals);

	sum->posted += counts.posted;
	for (unsigned fate = 0; fate < FATE_COUNT; fate++)
		sum->fates[fate] += counts.fates[fate];
}

void process_wr_counts(const struct account_copy *process, struct wr_counts *sends,
                       struct wr_counts *receives)
{
	*sends = *receives = (struct wr_counts){ 0 };
	for (size_t i = 0; i < process->count; i++) {
		if (entry_has_ledger(&process->entries[i])) {
			add_counts(sends, &process->entries[i].ledger.sends);
			add_counts(receives, &process->entries[i].ledger.receives);
		}
	}
}

const char *process_data_path(const struct account_header *header)
{
	switch (atomic_load(&header->direct.bar)) {
	case DIRECT_BARRED_BY_SETTING:
		return "rings, because of --direct never";
	case DIRECT_BARRED_BY_KERNEL:
		return "rings to some peers, as the kernel forbids process_vm_writev (Yama, "
		       "seccomp or another user)";
	case DIRECT_BARRED_BY_NAMESPACE:
		return "rings to some peers, as they are in another PID namespace";
	default:
		return header->direct.placed
		               ? "rings and direct placement"
		               : "rings, as no WRITE or READ has needed direct placement";
	}
}
