/*
 * Runs the planned trials, each of which is one run with a fault, several at once.
 *
 * A replay that confirms a new finding needs the machine to itself. So does a recheck, which is a
 * clean run that shows whether the command still behaves as it did at first. A trial that needs
 * either is held until the other runs have ended.
 */
#include "tool/common/memory.h"
#include "tool/explore/exploration.h"
#include "util/clock.h"

#define SAVE_INTERVAL_NS (30 * NS_PER_S)

enum {
	/* After this many faults in a row have not fired, the clean run is repeated. */
	FIRST_MISS_LIMIT = 3
};

struct ended_trial {
	struct trial *trial;
	struct outcome *outcome;
};

struct scheduler {
	struct exploration *exploration;
	struct ended_trial *held; /* they wait for the pool to be empty */
	unsigned held_count;
	unsigned misses; /* runs in a row in which no fault fired */
	unsigned miss_limit;
};

static void count_progress(struct exploration *exploration)
{
	struct progress *progress = &exploration->progress;

	progress->total = progress->done = 0;
	for (unsigned i = 0; i < exploration->plan.count; i++) {
		const struct trial *trial = exploration->plan.trials[i];

		progress->total += !trial->is_carried_over;
		progress->done += !trial->is_carried_over && trial->verdict != VERDICT_UNTRIED;
	}
}

static void start_trials(struct exploration *exploration)
{
	const struct config *config = &exploration->config;
	struct trial *trial;

	while (!exploration->error && exploration->pool.count < config->jobs &&
	       !pool_is_closed(&exploration->pool) && (trial = plan_next(&exploration->plan))) {
		struct run_order order = { .config = config,
			                   .history = &exploration->history,
			                   .purpose = RUN_TRIAL,
			                   .rules = trial_rules(trial),
			                   .site = trial->site,
			                   .is_strict = trial->is_strict,
			                   .seed = trial->seed,
			                   .has_second_device = trial->has_second_device,
			                   .timeout_ns = config->timeout_ns };

		trial->is_started = true;
		trial->finding = trial->series->finding;
		if (trial->finding)
			trial->verdict = VERDICT_SKIPPED;
		else
			pool_start(&exploration->pool, &order, trial);
	}
	count_progress(exploration);
}

static bool no_fault_fired(const struct ended_trial *ended)
{
	return !ended->outcome->has_fired_any && !ended->outcome->has_fired_all;
}

/* A run that failed with no fault may have met what an earlier run left behind. */
static bool needs_recheck(const struct scheduler *scheduler, const struct ended_trial *ended)
{
	return no_fault_fired(ended) &&
	       (outcome_failure(ended->outcome) || scheduler->misses + 1 >= scheduler->miss_limit);
}

static void retry_missed_trials(struct plan *plan)
{
	for (unsigned i = 0; i < plan->count; i++) {
		if (plan->trials[i]->verdict == VERDICT_NOT_FIRED) {
			plan->trials[i]->verdict = VERDICT_UNTRIED;
			plan->trials[i]->is_started = false;
		}
	}
}

/* Returns whether the outcome can be believed. */
static bool recheck(struct scheduler *scheduler, const struct outcome *suspect)
{
	enum recheck_result result = baseline_recheck(scheduler->exploration, suspect);

	scheduler->misses = 0;
	scheduler->miss_limit = min_u32(2 * scheduler->miss_limit, 64);
	if (result == RECHECK_NEW_HASHES)
		retry_missed_trials(&scheduler->exploration->plan);
	return result == RECHECK_SAME;
}

static void conclude(struct scheduler *scheduler, struct ended_trial ended)
{
	struct exploration *exploration = scheduler->exploration;
	struct trial *trial = ended.trial;
	unsigned count = exploration->plan.count;
	bool is_doubted = needs_recheck(scheduler, &ended);

	scheduler->misses = no_fault_fired(&ended) ? scheduler->misses + 1 : 0;
	if (no_fault_fired(&ended))
		trial->verdict = VERDICT_NOT_FIRED;
	if (!exploration->error && (!is_doubted || recheck(scheduler, ended.outcome))) {
		findings_judge_trial(exploration, trial, ended.outcome);
		plan_add_second_faults(&exploration->plan, trial, ended.outcome);
		state_apply(exploration, count);
	}
	if (trial->verdict == VERDICT_FINDING && ended.outcome->has_fired_all)
		trial->series->finding = trial->finding;
	pool_release(ended.outcome);
}

static void take_outcome(struct scheduler *scheduler)
{
	struct exploration *exploration = scheduler->exploration;
	void *trial = NULL;
	struct outcome *outcome = pool_next(&exploration->pool, &trial);
	struct ended_trial ended = { trial, outcome };

	if (outcome && (needs_recheck(scheduler, &ended) ||
	                outcome_has_new_finding(exploration, trial, outcome)))
		APPEND(scheduler->held, scheduler->held_count, ended);
	else if (outcome)
		conclude(scheduler, ended);
}

void trials_run(struct exploration *exploration)
{
	struct scheduler scheduler = { .exploration = exploration, .miss_limit = FIRST_MISS_LIMIT };
	struct pool *pool = &exploration->pool;

	progress_start(&exploration->progress, exploration->lists[LIST_FINDINGS].count,
	               pool->deadline_ns);
	pool->on_tick = progress_tick;
	pool->context = &exploration->progress;
	for (start_trials(exploration); pool->count;) {
		take_outcome(&scheduler);
		if (scheduler.held_count && pool->count)
			continue;
		for (unsigned i = 0; i < scheduler.held_count; i++)
			conclude(&scheduler, scheduler.held[i]);
		scheduler.held_count = 0;
		if (clock_now_ns() - exploration->state.saved_ns > SAVE_INTERVAL_NS)
			pool->has_failed |= state_save(exploration) != 0;
		/* The last faults may have missed for a reason too. */
		if (scheduler.misses && !pool->count && !exploration->error &&
		    (pool_is_closed(pool) || !plan_next(&exploration->plan)))
			recheck(&scheduler, NULL);
		start_trials(exploration);
	}
	progress_clear(&exploration->progress);
	free(scheduler.held);
}
