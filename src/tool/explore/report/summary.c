/* The result as one JSON document, from which the text and the JUnit file are made. */
#include "fault/kinds.h"
#include "tool/common/memory.h"
#include "tool/explore/exploration.h"
#include "util/clock.h"

static const char *const verdict_names[VERDICT_COUNT] = {
	[VERDICT_UNTRIED] = "untried", [VERDICT_NOT_FIRED] = "not-fired",
	[VERDICT_SKIPPED] = "skipped", [VERDICT_SURVIVED] = "survived",
	[VERDICT_NOTED] = "noted",     [VERDICT_WAITING] = "waiting",
	[VERDICT_FINDING] = "finding",
};

static json_t *empty_totals(void)
{
	json_t *totals = json_object();

	for (unsigned i = 0; i < VERDICT_COUNT; i++)
		put_number(totals, verdict_names[i], 0);
	return totals;
}

static void add_one(json_t *totals, const char *verdict)
{
	put_number(totals, verdict, number_of(totals, verdict) + 1);
}

static void add_runs(json_t *summary, const struct plan *plan)
{
	json_t *totals = empty_totals();
	json_t *kinds = json_object();
	json_t *runs = json_array();

	for (const struct trial *trial = plan->trials; trial != plan->trials + plan->count;
	     trial++) {
		const char *verdict = verdict_names[trial->verdict];
		const char *kind = fault_kinds[trial->kind].name;

		if (!json_object_get(kinds, kind))
			put(kinds, kind, empty_totals());
		add_one(json_object_get(kinds, kind), verdict);
		add_one(totals, verdict);
		json_array_append_new(runs,
		                      json_pack("{ss sb ss ss?}", "fault", trial->rule, "strict",
		                                trial->is_strict, "verdict", verdict, "finding",
		                                *trial->finding ? trial->finding : NULL));
	}
	put(summary, "totals", totals);
	put(summary, "kinds", kinds);
	put(summary, "runs", runs);
}

static bool is_found(json_t *findings, const char *id)
{
	for_each_item(finding, findings) {
		if (text_is(finding, "id", id))
			return true;
	}
	return false;
}

/* What one replay left in doubt, a later one may have confirmed. */
static json_t *open_notes(const struct exploration *exploration)
{
	json_t *notes = json_array();

	for_each_item(note, exploration->notes) {
		if (!is_found(exploration->findings, text_of(note, "id")))
			json_array_append(notes, note);
	}
	return notes;
}

static json_t *known_but_not_found(const struct exploration *exploration)
{
	json_t *ids = json_array();
	const char *id;
	json_t *unused;

	json_object_foreach(exploration->known, id, unused) {
		if (!is_found(exploration->findings, id))
			json_array_append_new(ids, json_string(id));
	}
	return ids;
}

static const char *why_it_stopped(const struct exploration *exploration, const json_t *summary)
{
	const struct pool *pool = &exploration->pool;
	bool is_whole =
		exploration->reason ||
		(exploration->clean && !number_of(json_object_get(summary, "totals"), "untried"));

	if (pool->signal || pool->has_failed)
		return pool->signal ? "interrupt" : "failure";
	return is_whole ? NULL : "budget";
}

json_t *summary_of(const struct exploration *exploration)
{
	json_t *summary = json_of_document("shadownic-explore");
	char *command = shell_line(exploration->config.command);
	bool has_passed = exploration->clean && !exploration->reason;

	for_each_item(finding, exploration->findings) {
		has_passed &= flag_of(finding, "known");
		json_object_del(finding, "in_set_up");
	}
	put_text(summary, "command", "%s", command);
	put(summary, "passed",
	    json_boolean(has_passed && !exploration->pool.signal && !exploration->pool.has_failed));
	json_object_set(summary, "error", exploration->reason ? exploration->reason : json_null());
	put(summary, "seconds", json_real((double)(clock_now_ns() - exploration->start_ns) / 1e9));
	put(summary, "timeout_seconds", json_real((double)exploration->config.timeout_ns / 1e9));
	put_number(summary, "jobs", exploration->config.jobs);
	put_number(summary, "places", exploration->plan.place_count);
	json_object_set(summary, "findings", exploration->findings);
	json_object_set(summary, "waiting", exploration->waiting);
	put(summary, "notes", open_notes(exploration));
	put(summary, "known_not_found", known_but_not_found(exploration));
	add_runs(summary, &exploration->plan);
	put(summary, "stopped_by", json_pack("s?", why_it_stopped(exploration, summary)));
	free(command);
	return summary;
}
