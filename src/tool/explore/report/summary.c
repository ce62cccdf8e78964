/*
 * Sums up an exploration: counts the verdicts of its trials, gathers the findings, and decides
 * whether it has passed.
 */
#include "tool/explore/report/summary.h"

#include "tool/explore/replay.h"
#include "util/clock.h"

const char *const verdict_phrases[VERDICT_COUNT] = {
	[VERDICT_UNTRIED] = "untried",
	[VERDICT_NOT_FIRED] = "not tried, as the fault did not fire",
	[VERDICT_SKIPPED] = "skipped as repeats",
	[VERDICT_SURVIVED] = "survived",
	[VERDICT_NOTED] = "noted",
	[VERDICT_WAITING] = "waited for a silent peer",
	[VERDICT_FINDING] = "met a finding",
};

static void count(struct totals *totals, enum verdict verdict)
{
	totals->verdicts[verdict]++;
	totals->planned++;
	totals->tried += verdict != VERDICT_UNTRIED && verdict != VERDICT_NOT_FIRED;
}

const char *totals_describe(const struct totals *totals)
{
	return arena_format(
		"Tried %u of %u run%s (%u%%)", totals->tried, totals->planned,
		plural(totals->planned),
		(unsigned)(100 * (uint64_t)totals->tried / max_u32(totals->planned, 1)));
}

static void add_trials(struct summary *summary, const struct plan *plan)
{
	for (unsigned i = 0; i < plan->count; i++) {
		const struct trial *trial = plan->trials[i];

		count(&summary->totals, trial->verdict);
		if (trial->recipe)
			count(&summary->kinds[trial->recipe->kind], trial->verdict);
		summary->carried_over += trial->is_carried_over;
		if (!trial->seed && !trial->has_second_device)
			count(&summary->faults, trial->verdict);
	}
}

static void add_lists(struct summary *summary, const struct exploration *exploration)
{
	const struct finding_list *findings = &exploration->lists[LIST_FINDINGS];
	const struct finding_list *notes = &exploration->lists[LIST_NOTES];
	struct finding_list *open_notes = &summary->lists[LIST_NOTES];

	summary->lists[LIST_FINDINGS] = *findings;
	summary->lists[LIST_WAITING] = exploration->lists[LIST_WAITING];
	for (unsigned i = 0; i < findings->count; i++)
		summary->new_findings += !findings->at[i]->is_known;
	/* What one run left in doubt, a later one may have confirmed. */
	for (unsigned i = 0; i < notes->count; i++) {
		if (!finding_list_find(findings, notes->at[i]->observation.id))
			ARENA_APPEND(open_notes->at, open_notes->count, notes->at[i]);
	}
	for (unsigned i = 0; i < exploration->known.count; i++) {
		const char *id = exploration->known.at[i];
		bool is_found = false;

		for (unsigned j = 0; j < findings->count; j++)
			is_found |= known_id_accepts(id, &findings->at[j]->observation);
		if (!is_found)
			ARENA_APPEND(summary->known_not_found.at, summary->known_not_found.count,
			             id);
	}
}

static const char *why_it_stopped(const struct summary *summary)
{
	const struct exploration *exploration = summary->exploration;
	const struct pool *pool = &exploration->pool;

	if (pool->signal || pool->has_failed)
		return pool->signal ? "interrupt" : "failure";
	return !exploration->error && summary->totals.verdicts[VERDICT_UNTRIED] ? "budget" : NULL;
}

/* An exploration that tried nothing has not passed. */
static const char *find_error(const struct summary *summary)
{
	const struct exploration *exploration = summary->exploration;
	const struct totals *totals = &summary->faults;
	unsigned missed = totals->verdicts[VERDICT_NOT_FIRED];

	if (exploration->first_failure && !exploration->error && !summary->new_findings)
		return exploration->first_failure;
	if (exploration->error || totals->tried || summary->new_findings ||
	    exploration->pool.signal || exploration->pool.has_failed)
		return exploration->error;
	if (!exploration->clean)
		return "the clean run used up the budget";
	if (missed)
		return arena_format("nothing was tried: in %u run%s, no fault fired", missed,
		                    plural(missed));
	return totals->planned
	               ? "nothing was tried: the budget ran out first"
	               : "nothing was tried: no fault fits a call site, with these --kinds, "
	                 "--site and --shard";
}

const struct summary *summary_of(const struct exploration *exploration)
{
	struct summary *summary = arena_allocate(sizeof(*summary));

	summary->exploration = exploration;
	summary->command = shell_line((const char *const *)exploration->config.command);
	summary->seconds = (double)(clock_now_ns() - exploration->start_ns) / 1e9;
	add_trials(summary, &exploration->plan);
	add_lists(summary, exploration);
	summary->stopped_by = why_it_stopped(summary);
	summary->error = find_error(summary);
	summary->error_output =
		summary->error && exploration->error_output ? exploration->error_output : "";
	summary->has_passed = !summary->error && !summary->new_findings &&
	                      !exploration->pool.signal && !exploration->pool.has_failed;
	return summary;
}
