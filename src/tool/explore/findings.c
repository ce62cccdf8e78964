/* From observations to findings: one for each bug, and only if a replay shows it too. */
#include <stdio.h>

#include "tool/common/memory.h"
#include "tool/explore/exploration.h"
#include "util/clock.h"

enum {
	MAX_FAILED_REPLAYS = 3 /* of one id, after which it stays a note */
};

static json_t *find(json_t *list, const char *id)
{
	for_each_item(item, list) {
		if (text_is(item, "id", id))
			return item;
	}
	return NULL;
}

static const char *struck_function(const json_t *struck)
{
	return text_of(json_object_get(struck, "at"), "function");
}

/* A set-up that cannot unwind leaves more behind the later it fails, and is still one bug. */
static json_t *find_same_leak(json_t *findings, const struct trial *trial, const json_t *leak)
{
	json_t *struck = trial_place_to_json(trial);
	json_t *same = NULL;

	for_each_item(finding, findings) {
		if (!same && text_is(finding, "type", "leak") && flag_of(finding, "in_set_up") &&
		    text_is(finding, "program", text_of(leak, "program")) &&
		    strcmp(struck_function(json_object_get(finding, "struck")),
		           struck_function(struck)) == 0)
			same = finding;
	}
	json_decref(struck);
	return same;
}

static json_t *find_finding(json_t *findings, const struct trial *trial, const json_t *observation)
{
	json_t *finding = find(findings, text_of(observation, "id"));

	if (!finding && trial->fails_control_verb && text_is(observation, "type", "leak"))
		return find_same_leak(findings, trial, observation);
	return finding;
}

static bool counts(const struct exploration *exploration, const json_t *observation)
{
	return flag_of(observation, "counts") &&
	       !json_object_get(exploration->history.usual, text_of(observation, "id"));
}

/* It is new, or was thought to need --strict. */
static bool is_news(const struct exploration *exploration, const struct trial *trial,
                    const json_t *observation)
{
	const json_t *finding = find_finding(exploration->findings, trial, observation);
	const json_t *doubt = find(exploration->notes, text_of(observation, "id"));

	return counts(exploration, observation) &&
	       (!finding || (flag_of(finding, "strict_only") && !trial->is_strict)) &&
	       number_of(doubt, "runs") < MAX_FAILED_REPLAYS;
}

bool findings_need_replay(const struct exploration *exploration, const struct trial *trial,
                          json_t *outcome)
{
	for_each_item(observation, json_object_get(outcome, "observations")) {
		if (is_news(exploration, trial, observation))
			return flag_of(outcome, "fired") || !*trial->rule;
	}
	return false;
}

static bool has_type(json_t *outcome, const char *type)
{
	for_each_item(observation, json_object_get(outcome, "observations")) {
		if (flag_of(observation, "counts") && text_is(observation, "type", type))
			return true;
	}
	return false;
}

/* --check is what shows a leak to the user. */
static char **replay_words(const struct config *config, const struct trial *trial, json_t *outcome)
{
	return config_replay(config, *trial->rule ? trial->rule : NULL, trial->is_strict,
	                     has_type(outcome, "leak"));
}

static json_t *replay(struct exploration *exploration, const struct trial *trial, json_t *outcome)
{
	const struct config *config = &exploration->config;
	uint64_t start_ns = clock_now_ns();
	struct run_order order = {
		.config = config,
		.history = &exploration->history,
		.purpose = RUN_REPLAY,
		.command = replay_words(config, trial, outcome),
		.rule = trial->rule,
		.timeout_ns =
			CONFIRMATION_FACTOR *
			max_u64(config->timeout_ns,
		                *trial->rule ? 0 : number_of(outcome, "duration_ns") + NS_PER_S),
	};

	order.command[0] = "/proc/self/exe";
	exploration->progress.is_replaying = true;

	json_t *again = pool_run_alone(&exploration->pool, &order);

	exploration->progress.is_replaying = false;
	exploration->progress.replay_ns += clock_now_ns() - start_ns;
	free(order.command);
	return again;
}

/* An observation, with the fault that led to it. */
static json_t *entry_for(const struct config *config, const struct trial *trial, json_t *outcome,
                         const json_t *observation)
{
	json_t *entry = json_deep_copy(observation);
	char **words = replay_words(config, trial, outcome);
	char *line = shell_line(words);

	json_object_del(entry, "counts");
	put(entry, "fault", *trial->rule ? json_string(trial->rule) : json_null());
	put(entry, "strict_only", json_boolean(trial->is_strict));
	put(entry, "struck", trial->place ? trial_place_to_json(trial) : json_null());
	put_text(entry, "replay", "%s", line);
	free(line);
	free(words);
	return entry;
}

static json_t *enter(const struct config *config, json_t *list, const struct trial *trial,
                     json_t *outcome, const json_t *observation)
{
	json_t *entry = find(list, text_of(observation, "id"));

	if (!entry) {
		entry = entry_for(config, trial, outcome, observation);
		json_array_append_new(list, entry);
	}
	put_number(entry, "runs", number_of(entry, "runs") + 1);
	return entry;
}

static void confirm(struct exploration *exploration, const struct trial *trial, json_t *outcome,
                    const json_t *observation)
{
	json_t *finding = entry_for(&exploration->config, trial, outcome, observation);
	json_t *earlier = find_finding(exploration->findings, trial, observation);

	if (earlier) {
		json_object_del(finding, "id");
		json_object_update(earlier, finding);
		json_decref(finding);
		return;
	}
	put(finding, "known",
	    json_boolean(json_object_get(exploration->known, text_of(finding, "id"))));
	if (text_is(finding, "type", "leak"))
		put(finding, "in_set_up", json_boolean(trial->fails_control_verb));
	json_array_append_new(exploration->findings, finding);
	exploration->progress.findings++;
	progress_clear(&exploration->progress);
	log_line("found %s: %s", text_of(finding, "id"), text_of(finding, "cause"));
}

static void doubt(struct exploration *exploration, const struct trial *trial, json_t *outcome,
                  const json_t *observation, const char *why)
{
	json_t *note = enter(&exploration->config, exploration->notes, trial, outcome, observation);

	put_text(note, "type", "unconfirmed");
	put_text(note, "cause", "%s, %s", text_of(observation, "cause"), why);
}

/* A longer run has the last word on a stall. Anything else must be seen twice. */
static void compare(struct exploration *exploration, const struct trial *trial, json_t *outcome,
                    json_t *again)
{
	json_t *first = json_object_get(outcome, "observations");
	bool has_fired = flag_of(again, "fired") || !*trial->rule;

	for_each_item(observation, has_fired ? json_object_get(again, "observations") : NULL) {
		if (is_news(exploration, trial, observation) &&
		    (flag_of(outcome, "timed_out") || find(first, text_of(observation, "id"))))
			confirm(exploration, trial, outcome, observation);
	}
	for_each_item(observation, first) {
		if (!is_news(exploration, trial, observation))
			continue;
		if (!again)
			doubt(exploration, trial, outcome, observation,
			      "and no time was left to confirm it");
		else if (has_fired && text_is(observation, "type", "hang") &&
		         !flag_of(again, "timed_out"))
			put_text(exploration->history.stalls, text_of(observation, "id"), "passes");
		else
			doubt(exploration, trial, outcome, observation,
			      "but not when it was replayed");
	}
}

static enum verdict file_observation(struct exploration *exploration, struct trial *trial,
                                     json_t *outcome, const json_t *observation)
{
	const char *id = text_of(observation, "id");
	bool is_waiting = text_is(observation, "type", "waiting");
	json_t *finding = flag_of(observation, "counts")
	                          ? find_finding(exploration->findings, trial, observation)
	                          : NULL;

	if (json_object_get(exploration->history.usual, id))
		return VERDICT_SURVIVED;
	if (flag_of(observation, "counts") && !finding)
		return VERDICT_NOTED;
	if (is_waiting || text_is(observation, "type", "hang"))
		put_text(exploration->history.stalls, id, "lasts");
	if (finding) {
		put_number(finding, "runs", number_of(finding, "runs") + 1);
		(void)snprintf(trial->finding, sizeof(trial->finding), "%s",
		               text_of(finding, "id"));
		return VERDICT_FINDING;
	}
	enter(&exploration->config, is_waiting ? exploration->waiting : exploration->notes, trial,
	      outcome, observation);
	return is_waiting ? VERDICT_WAITING : VERDICT_NOTED;
}

void findings_weigh(struct exploration *exploration, struct trial *trial, json_t *outcome)
{
	json_t *again = NULL;

	if (findings_need_replay(exploration, trial, outcome)) {
		again = replay(exploration, trial, outcome);
		compare(exploration, trial, outcome, again);
	}
	if (flag_of(outcome, "timed_out") && flag_of(again, "fired"))
		outcome = again;
	trial->verdict = flag_of(outcome, "fired") ? VERDICT_SURVIVED : VERDICT_NOT_FIRED;
	for_each_item(observation, json_object_get(outcome, "observations")) {
		if (!flag_of(outcome, "fired") && (*trial->rule || !flag_of(observation, "counts")))
			continue;

		enum verdict verdict = file_observation(exploration, trial, outcome, observation);

		if (verdict > trial->verdict)
			trial->verdict = verdict;
	}
	json_decref(again);
}
