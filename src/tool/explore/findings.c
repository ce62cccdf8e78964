/*
 * Turns observations into findings. An observation is something amiss in one run, such as a hang,
 * and has an id that is the same for each run that meets that bug. It becomes a finding only if a
 * replay of the run shows it too, and otherwise a note.
 *
 * A trial is one planned run with a fault. A stall is an observation of a run that has not ended.
 */
#include <inttypes.h>

#include "fault/kinds.h"
#include "os/log.h"
#include "tool/explore/exploration.h"
#include "tool/explore/replay.h"
#include "util/clock.h"

enum {
	MAX_FAILED_CONFIRMATIONS = 3, /* of one id, after which it stays a note */
	FAILURE_CONFIRMATIONS = 4,
	STALL_ATTEMPTS = 3,
};

/* One run of a trial. */
struct evidence {
	struct exploration *exploration;
	struct trial *trial;
	struct outcome *outcome;
};

struct finding *finding_list_find(const struct finding_list *list, const char *id)
{
	for (unsigned i = 0; i < list->count; i++) {
		if (strcmp(list->at[i]->observation.id, id) == 0)
			return list->at[i];
	}
	return NULL;
}

/* The clean run's command line could differ in a temporary name, and would read as a peer's. */
static const struct fault_location *locate_fault(const struct trial *trial,
                                                 const struct observation *observation)
{
	const char *command_line = observation->is_struck ? observation->command_line
	                                                  : trial->site->process->command_line;
	struct frames frames;

	call_site_frames(trial->site, &frames);

	struct fault_location location = { .program = trial->site->process->program,
		                           .command_line = command_line,
		                           .verb = call_site_verb(trial->site),
		                           .use = trial->use + 1,
		                           .uses = trial->site->uses,
		                           .frames = frames_copy_program(&frames, NULL) };

	return arena_copy(&location, sizeof(location));
}

static const char *function_of(const struct fault_location *location)
{
	return location && location->frames.count ? location->frames.at->source.function : "";
}

static bool is_setup_leak(const struct trial *trial, const struct observation *observation)
{
	return observation->type == OBSERVED_LEAK && trial->recipe &&
	       recipe_fails_control_verb(trial->recipe, trial->site);
}

/* A set-up that cannot unwind leaves more behind the later it fails, and is still one bug. */
static struct finding *find_finding(const struct exploration *exploration,
                                    const struct trial *trial,
                                    const struct observation *observation)
{
	const struct finding_list *list = &exploration->lists[LIST_FINDINGS];
	struct finding *finding = finding_list_find(list, observation->id);

	if (!finding && observation->first_error_id)
		finding = finding_list_find(list, observation->first_error_id);
	for (unsigned i = 0; !finding && is_setup_leak(trial, observation) && i < list->count;
	     i++) {
		if (list->at[i]->is_setup_leak &&
		    strcmp(list->at[i]->observation.program, observation->program) == 0 &&
		    strcmp(function_of(list->at[i]->location),
		           function_of(locate_fault(trial, observation))) == 0)
			finding = list->at[i];
	}
	return finding;
}

/* If only the first of two faults fired, the run repeats that fault's own trial. */
static bool is_worth_judging(const struct outcome *outcome)
{
	return outcome->has_fired_all || !outcome->has_fired_any;
}

/* A race that was met by chance is better replayed with the pause that forces it. */
static bool forces_race(const struct finding *finding, const struct trial *trial,
                        const struct outcome *outcome)
{
	return !finding->rules && trial->recipe && trial->recipe->kind == FAULT_PAUSE &&
	       outcome->has_fired_all;
}

/* It is new, was thought to need --strict, or can now be replayed more surely. */
static bool is_new_finding(const struct exploration *exploration, const struct trial *trial,
                           const struct outcome *outcome, const struct observation *observation)
{
	const struct finding *finding = find_finding(exploration, trial, observation);
	const struct finding *unconfirmed =
		finding_list_find(&exploration->lists[LIST_NOTES], observation->id);

	return observation->is_suspected &&
	       !history_saw_in_clean_run(&exploration->history, observation) &&
	       (!finding || (finding->is_strict_only && !trial->is_strict) ||
	        forces_race(finding, trial, outcome)) &&
	       (!unconfirmed || unconfirmed->runs < MAX_FAILED_CONFIRMATIONS);
}

bool outcome_has_new_finding(const struct exploration *exploration, const struct trial *trial,
                             const struct outcome *outcome)
{
	for (unsigned i = 0; is_worth_judging(outcome) && i < outcome->observations.count; i++) {
		if (is_new_finding(exploration, trial, outcome, outcome->observations.at[i]))
			return true;
	}
	return false;
}

static bool needs_check(const struct outcome *outcome)
{
	for (unsigned i = 0; i < outcome->observations.count; i++) {
		const struct observation *observation = outcome->observations.at[i];

		if (observation->is_suspected && observation_types[observation->type].needs_check)
			return true;
	}
	return false;
}

/* A fault that explore healed heals by itself in the replay. */
static const char *rules_for_replay(const struct trial *trial, const struct outcome *outcome)
{
	const struct trial *chain[] = { trial->first, trial };
	const char *rules = NULL;

	if (!outcome->has_fired_any)
		return NULL;
	if (!outcome->healed_after_ns || !trial->recipe)
		return trial_rules(trial);
	for (const struct trial **link = chain + !trial->first; link < chain + 2; link++) {
		const struct trial *step = *link;

		rules = arena_format("%s%s%s", rules ? rules : "", rules ? ";" : "",
		                     trial_own_rules(step));
		if (fault_kinds[step->recipe->kind].lasts && !recipe_heals(step->recipe))
			rules = arena_format("%s,for=%" PRIu64 "ms", rules,
			                     outcome->healed_after_ns / NS_PER_MS + 1);
	}
	return rules;
}

static struct finding make_finding(const struct evidence *evidence,
                                   const struct observation *observation)
{
	const struct trial *trial = evidence->trial;
	struct outcome *outcome = evidence->outcome;
	const char *rules = rules_for_replay(trial, outcome);

	outcome->is_referenced = true;
	return (struct finding){
		.observation = *observation,
		.is_setup_leak = is_setup_leak(trial, observation),
		.rules = rules,
		.is_strict_only = trial->is_strict,
		.location = rules && trial->site ? locate_fault(trial, observation) : NULL,
		.replay = replay_line(
			&evidence->exploration->config,
			&(struct replay){ rules, trial->is_strict,
		                          observation_types[observation->type].needs_check,
		                          trial->seed, trial->has_second_device }),
		.output = outcome_last_lines(outcome, OUTPUT_LINES_KEPT),
		.has_status = outcome->has_status,
		.wait_status = outcome->wait_status,
	};
}

static struct finding *find_or_add(const struct evidence *evidence, enum finding_list_name name,
                                   const struct observation *observation)
{
	struct finding_list *list = &evidence->exploration->lists[name];
	struct finding *finding = finding_list_find(list, observation->id);

	if (!finding) {
		finding = arena_allocate(sizeof(*finding));
		*finding = make_finding(evidence, observation);
		ARENA_APPEND(list->at, list->count, finding);
	}
	return finding;
}

static void confirm(const struct evidence *evidence, const struct observation *observation)
{
	struct exploration *exploration = evidence->exploration;
	struct finding *finding = find_finding(exploration, evidence->trial, observation);

	if (finding) {
		struct finding earlier = *finding;

		*finding = make_finding(evidence, observation);
		finding->observation.id = earlier.observation.id;
		finding->observation.former_id = earlier.observation.former_id;
		finding->runs = earlier.runs;
	} else {
		finding = find_or_add(evidence, LIST_FINDINGS, observation);
		exploration->progress.findings++;
		progress_clear(&exploration->progress);
		log_line("found %s: %s", observation->id, observation->cause);
	}
	finding->is_known = known_find(&exploration->known, &finding->observation);
}

static void note_unconfirmed(const struct evidence *evidence, const struct observation *observation,
                             const char *why)
{
	struct finding *note = find_or_add(evidence, LIST_NOTES, observation);

	note->is_unconfirmed = true;
	note->observation.cause = arena_format("%s, %s", observation->cause, why);
	note->runs++;
}

static struct run_order order_of_replay(const struct evidence *evidence)
{
	struct exploration *exploration = evidence->exploration;
	const struct config *config = &exploration->config;

	return (struct run_order){
		.config = config,
		.history = &exploration->history,
		.purpose = RUN_CONFIRMATION,
		.rules = evidence->outcome->has_fired_any ? trial_rules(evidence->trial) : NULL,
		.site = evidence->trial->site,
		.is_strict = evidence->trial->is_strict,
		.checks = needs_check(evidence->outcome),
		.seed = evidence->trial->seed,
		.has_second_device = evidence->trial->has_second_device,
		.records_timelines = config->wants_timelines,
		.timeout_ns = config->timeout_ns,
	};
}

/* A suspected finding is confirmed even if the budget has run out. */
static struct outcome *run_replay(struct exploration *exploration, struct run_order order)
{
	uint64_t start_ns = clock_now_ns();

	exploration->progress.is_replaying = true;

	struct outcome *again = pool_run_in_overtime(&exploration->pool, &order);

	exploration->progress.is_replaying = false;
	exploration->progress.replay_ns += clock_now_ns() - start_ns;
	return again;
}

static struct outcome *run_again(const struct evidence *evidence)
{
	return run_replay(evidence->exploration, order_of_replay(evidence));
}

/* The stall ended by itself in the longer run, and later than the timeout. */
static bool was_only_slow(const struct evidence *first, const struct outcome *again,
                          const struct observation *observation)
{
	return observation_types[observation->type].is_stall && again->has_fired_all &&
	       !again->is_stuck && again->total_ns > first->exploration->config.timeout_ns / 2;
}

/*
 * Corrupt memory makes a program crash in one place, and in the replay crash or hang in another
 * instead. Whether `crash`, of the first run, became `later`.
 */
static bool is_moved_crash(const struct outcome *first, const struct observation *crash,
                           const struct outcome *again, const struct observation *later)
{
	return crash->type == OBSERVED_CRASH && crash->is_suspected && later->is_suspected &&
	       (later->type == OBSERVED_CRASH || later->type == OBSERVED_HANG) &&
	       strcmp(crash->program, later->program) == 0 &&
	       !observation_find(&again->observations, crash->id) &&
	       !observation_find(&first->observations, later->id);
}

static bool has_crash_moved_to(const struct outcome *first, const struct outcome *again,
                               const struct observation *later)
{
	for (unsigned i = 0; i < first->observations.count; i++) {
		if (is_moved_crash(first, first->observations.at[i], again, later))
			return true;
	}
	return false;
}

static bool has_crash_moved_from(const struct outcome *first, const struct outcome *again,
                                 const struct observation *crash)
{
	for (unsigned i = 0; i < again->observations.count; i++) {
		if (is_moved_crash(first, crash, again, again->observations.at[i]))
			return true;
	}
	return false;
}

static bool has_any_crash_moved(const struct outcome *first, const struct outcome *again)
{
	for (unsigned i = 0; i < first->observations.count; i++) {
		if (has_crash_moved_from(first, again, first->observations.at[i]))
			return true;
	}
	return false;
}

/* A longer run has the last word on a stall. Anything else must be seen twice. */
static void compare_with_replay(const struct evidence *first, struct outcome *again)
{
	struct exploration *exploration = first->exploration;
	const struct observation_list *seen = &first->outcome->observations;
	struct evidence second = { exploration, first->trial, again };

	for (unsigned i = 0; again && again->has_fired_all && i < again->observations.count; i++) {
		const struct observation *observation = again->observations.at[i];

		if (is_new_finding(exploration, first->trial, again, observation) &&
		    (first->outcome->is_stuck || observation->is_certain ||
		     observation_find(seen, observation->id) ||
		     has_crash_moved_to(first->outcome, again, observation)))
			confirm(&second, observation);
	}
	for (unsigned i = 0; i < seen->count; i++) {
		if (!is_new_finding(exploration, first->trial, first->outcome, seen->at[i]))
			continue;
		if (!again)
			note_unconfirmed(first, seen->at[i],
			                 "and explore was stopped before it could confirm that");
		else if (was_only_slow(first, again, seen->at[i]))
			hash_set_add(&exploration->history.ended_stalls,
			             hash_of_text(seen->at[i]->id));
		else if (has_crash_moved_from(first->outcome, again, seen->at[i]))
			note_unconfirmed(first, seen->at[i],
			                 "but failed elsewhere when it was replayed");
		else
			note_unconfirmed(first, seen->at[i], "but not when it was replayed");
	}
}

/* A finding that counted at once has had no replay, so one is made just for its timeline. */
static void replay_for_timelines(const struct evidence *evidence)
{
	struct run_order order = order_of_replay(evidence);

	/* Until the first clean run has been judged, only another like it can show the same. */
	if (evidence->outcome == evidence->exploration->clean) {
		order.purpose = RUN_CLEAN;
		order.is_first = true;
		order.timeout_ns *= CONFIRMATION_FACTOR;
	}

	struct outcome *again = run_replay(evidence->exploration, order);

	for (unsigned i = 0; again && i < again->observations.count; i++) {
		const struct observation *observation = again->observations.at[i];
		struct finding *finding = finding_list_find(
			&evidence->exploration->lists[LIST_FINDINGS], observation->id);

		if (finding && !finding->rules && !finding->observation.timeline) {
			finding->observation.timeline = observation->timeline;
			again->is_referenced = true;
		}
	}
	pool_release(again);
}

static void confirm_certain(const struct evidence *evidence)
{
	const struct observation_list *seen = &evidence->outcome->observations;

	for (unsigned i = 0; i < seen->count; i++) {
		if (seen->at[i]->is_certain &&
		    is_new_finding(evidence->exploration, evidence->trial, evidence->outcome,
		                   seen->at[i]))
			confirm(evidence, seen->at[i]);
	}
}

/*
 * With no fault, a hang or a crash is a race that a second run would seldom meet. Such a run has
 * already waited as long as a confirmation does. A misuse or a limit needs no second run either.
 */
static void confirm_without_replay(const struct evidence *evidence)
{
	const struct observation_list *seen = &evidence->outcome->observations;
	bool has_confirmed = false;

	for (unsigned i = 0; !evidence->outcome->has_fired_any && i < seen->count; i++) {
		if (seen->at[i]->pid &&
		    is_new_finding(evidence->exploration, evidence->trial, evidence->outcome,
		                   seen->at[i]) &&
		    (seen->at[i]->type == OBSERVED_HANG || seen->at[i]->type == OBSERVED_CRASH ||
		     seen->at[i]->type == OBSERVED_MISUSE || seen->at[i]->type == OBSERVED_LIMIT)) {
			confirm(evidence, seen->at[i]);
			has_confirmed = true;
		}
	}
	if (has_confirmed && evidence->exploration->config.wants_timelines)
		replay_for_timelines(evidence);
}

static enum verdict record(const struct evidence *evidence, const struct observation *observation)
{
	struct exploration *exploration = evidence->exploration;
	bool is_waiting = observation->type == OBSERVED_WAITING;
	struct finding *finding = observation->is_suspected
	                                  ? find_finding(exploration, evidence->trial, observation)
	                                  : NULL;

	if (history_saw_in_clean_run(&exploration->history, observation))
		return VERDICT_UNTRIED;
	if (observation->is_suspected && !finding)
		return VERDICT_NOTED;
	if (is_waiting || observation->type == OBSERVED_HANG)
		hash_set_add(&exploration->history.lasting_stalls, hash_of_text(observation->id));
	exploration->history.has_plain_hang |= observation_is_plain_hang(observation);
	if (finding) {
		finding->runs++;
		evidence->trial->finding = finding->observation.id;
		return VERDICT_FINDING;
	}
	find_or_add(evidence, is_waiting ? LIST_WAITING : LIST_NOTES, observation)->runs++;
	return is_waiting ? VERDICT_WAITING : VERDICT_NOTED;
}

/* A flaky test fails twice in a row now and then, whatever the fault. */
static bool repeats_test_failure(const struct evidence *first, const struct outcome *again)
{
	if (!again || !(again->has_fired_any || first->trial->has_second_device))
		return false;
	for (unsigned i = 0; i < again->observations.count; i++) {
		const struct observation *observation = again->observations.at[i];

		if (observation->type == OBSERVED_FAILURE &&
		    observation_find(&first->outcome->observations, observation->id))
			return true;
	}
	return false;
}

/* The first run was stuck and this one ended in good time, so a race may decide between them. */
static bool has_missed_race(const struct evidence *first, const struct outcome *again)
{
	return first->outcome->is_stuck && first->outcome->has_fired_any && again &&
	       again->has_fired_all && !again->is_stuck &&
	       again->total_ns <= first->exploration->config.timeout_ns / 2;
}

/* Returns the second run's outcome, or NULL if there is none. */
static struct outcome *confirm_new_findings(const struct evidence *evidence)
{
	struct exploration *exploration = evidence->exploration;

	confirm_certain(evidence);
	confirm_without_replay(evidence);
	if (!outcome_has_new_finding(exploration, evidence->trial, evidence->outcome))
		return NULL;

	struct outcome *again = run_again(evidence);

	for (unsigned i = 1; i < STALL_ATTEMPTS && has_missed_race(evidence, again); i++) {
		pool_release(again);
		again = run_again(evidence);
	}
	for (unsigned i = 1; i < FAILURE_CONFIRMATIONS && repeats_test_failure(evidence, again);
	     i++) {
		pool_release(again);
		again = run_again(evidence);
	}
	compare_with_replay(evidence, again);
	/* The first run may have left something behind that spoils the second. */
	if (again && !again->has_fired_any && evidence->outcome->has_fired_any)
		baseline_recheck(exploration, again);
	return again;
}

void findings_judge_trial(struct exploration *exploration, struct trial *trial,
                          struct outcome *outcome)
{
	struct evidence evidence = { exploration, trial, outcome };
	struct outcome *again = confirm_new_findings(&evidence);

	if (outcome->has_fired_any && again && again->has_fired_all &&
	    (outcome->is_stuck || has_any_crash_moved(outcome, again)))
		evidence.outcome = outcome = again;
	trial->verdict = outcome->has_fired_all ? VERDICT_SURVIVED : VERDICT_NOT_FIRED;
	trial->has_status = outcome->has_status;
	trial->wait_status = outcome->wait_status;
	for (unsigned i = 0; is_worth_judging(outcome) && i < outcome->observations.count; i++) {
		enum verdict verdict = record(&evidence, outcome->observations.at[i]);

		/* A run whose fault did not fire has tested nothing, whatever else it noted. */
		if (verdict > trial->verdict &&
		    (outcome->has_fired_all || verdict == VERDICT_FINDING))
			trial->verdict = verdict;
	}
	pool_release(again);
}
