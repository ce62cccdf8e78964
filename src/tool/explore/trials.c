/* Keeps the pool busy with trials, and empties it for each replay. */
#include "tool/common/memory.h"
#include "tool/explore/exploration.h"

struct ended_trial {
	struct trial *trial;
	json_t *outcome;
};

struct campaign {
	struct exploration *exploration;
	unsigned next;
	const char **series_findings; /* the id that each series has met, or NULL */
	struct ended_trial *suspects; /* they wait for the pool to be empty */
	unsigned suspect_count;
};

static void start_trials(struct campaign *campaign)
{
	struct exploration *exploration = campaign->exploration;
	const struct config *config = &exploration->config;

	while (campaign->next < exploration->plan.count && exploration->pool.count < config->jobs &&
	       !pool_is_closed(&exploration->pool)) {
		struct trial *trial = &exploration->plan.trials[campaign->next++];
		const char *met = campaign->series_findings[trial->series];
		struct run_order order = { .config = config,
			                   .history = &exploration->history,
			                   .purpose = RUN_TRIAL,
			                   .command = config->command,
			                   .rule = trial->rule,
			                   .is_strict = trial->is_strict,
			                   .timeout_ns = config->timeout_ns };

		if (met) {
			trial->verdict = VERDICT_SKIPPED;
			memcpy(trial->finding, met, sizeof(trial->finding));
			exploration->progress.done++;
		} else {
			pool_start(&exploration->pool, &order, trial);
		}
	}
}

static void conclude(struct campaign *campaign, struct ended_trial ended)
{
	findings_weigh(campaign->exploration, ended.trial, ended.outcome);
	if (ended.trial->verdict == VERDICT_FINDING)
		campaign->series_findings[ended.trial->series] = ended.trial->finding;
	campaign->exploration->progress.done++;
	json_decref(ended.outcome);
}

void trials_run(struct exploration *exploration)
{
	struct campaign campaign = {
		.exploration = exploration,
		.series_findings =
			memory_or_exit(calloc(exploration->plan.series_count + 1, sizeof(char *))),
	};
	struct pool *pool = &exploration->pool;

	progress_start(&exploration->progress, exploration->plan.count, pool->deadline_ns);
	pool->on_tick = progress_tick;
	pool->context = &exploration->progress;
	for (start_trials(&campaign); pool->count;) {
		void *trial = NULL;
		json_t *outcome = pool_next(pool, &trial);
		struct ended_trial ended = { trial, outcome };

		if (outcome && findings_need_replay(exploration, trial, outcome))
			APPEND(campaign.suspects, campaign.suspect_count, ended);
		else if (outcome)
			conclude(&campaign, ended);
		if (campaign.suspect_count && pool->count)
			continue;
		for (unsigned i = 0; i < campaign.suspect_count; i++)
			conclude(&campaign, campaign.suspects[i]);
		campaign.suspect_count = 0;
		start_trials(&campaign);
	}
	progress_clear(&exploration->progress);
	free(campaign.suspects);
	free(campaign.series_findings);
}
