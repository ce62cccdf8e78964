/* The summary as JSON, in the format of docs/explore.md. */
#include "tool/common/json.h"

#include "fault/kinds.h"
#include "tool/explore/report/finding_json.h"
#include "tool/explore/report/summary.h"

static void set(json_t *object, const char *key, json_t *value)
{
	json_object_set_new(object, key, value);
}

static json_t *totals_to_json(const struct totals *totals)
{
	json_t *object = json_object();

	for (unsigned i = 0; i < VERDICT_COUNT; i++)
		set(object, verdict_names[i], json_integer(totals->verdicts[i]));
	return object;
}

static json_t *trial_to_json(const struct trial *trial)
{
	const char *rules = trial_rules(trial);
	json_t *run =
		json_pack("{so sb ss ss?}", "fault", rules ? json_of_text(rules) : json_null(),
	                  "strict", trial->is_strict, "verdict", verdict_names[trial->verdict],
	                  "finding", trial->finding);

	if (trial->seed)
		set(run, "seed", json_integer(trial->seed));
	if (trial->has_second_device)
		set(run, "devices", json_integer(2));
	json_set_test_ending(run, trial->has_status, trial->wait_status);
	return run;
}

static void add_runs(json_t *document, const struct summary *summary)
{
	const struct plan *plan = &summary->exploration->plan;
	json_t *kinds = json_object();
	json_t *runs = json_array();

	for (unsigned kind = 0; kind < FAULT_KIND_COUNT; kind++) {
		if (summary->kinds[kind].planned)
			set(kinds, fault_kinds[kind].name, totals_to_json(&summary->kinds[kind]));
	}
	for (unsigned i = 0; i < plan->count; i++)
		json_array_append_new(runs, trial_to_json(plan->trials[i]));
	set(document, "planned", json_integer(summary->totals.planned));
	set(document, "tried", json_integer(summary->totals.tried));
	set(document, "carried_over", json_integer(summary->carried_over));
	set(document, "totals", totals_to_json(&summary->totals));
	set(document, "kinds", kinds);
	set(document, "runs", runs);
}

void summary_write_json(const struct summary *summary, FILE *out)
{
	const struct exploration *exploration = summary->exploration;
	json_t *document = json_of_document("shadownic-explore");
	json_t *not_found = json_array();

	set(document, "command", json_of_text(summary->command));
	set(document, "passed", json_boolean(summary->has_passed));
	set(document, "error",
	    summary->error ? json_pack("{so so}", "cause", json_of_text(summary->error), "output",
	                               json_of_text(summary->error_output))
	                   : json_null());
	set(document, "seconds", json_real(summary->seconds));
	set(document, "timeout_seconds", json_real((double)exploration->config.timeout_ns / 1e9));
	set(document, "jobs", json_integer(exploration->config.jobs));
	set(document, "places", json_integer(exploration->plan.point_count));
	for (unsigned i = 0; i < LIST_COUNT; i++)
		set(document, finding_list_names[i], finding_list_to_json(&summary->lists[i]));
	for (unsigned i = 0; i < summary->known_not_found.count; i++)
		json_array_append_new(not_found, json_of_text(summary->known_not_found.at[i]));
	set(document, "known_not_found", not_found);
	add_runs(document, summary);
	set(document, "stopped_by", json_pack("s?", summary->stopped_by));
	json_dumpf(document, out, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
	(void)fputc('\n', out);
	json_decref(document);
}
