/*
 * Plans the trials, and decides their order. A trial is one run with one recipe (a kind of fault,
 * with its keys) at one use of one call site.
 *
 * The trials that differ only in the use form a series, whose rounds are the middle, first and last
 * use. A second fault is tried in the recovery code that a first fault has led to, and
 * `trial->first` is then the trial of that first fault.
 */
#include "tool/explore/plan.h"

#include "config/settings.h"
#include "tool/explore/guest/plan.h"
#include "util/clock.h"

enum {
	ROUNDS = 3,
	SEEDS = 7,       /* besides that of the strict clean run */
	EARLY_SEEDS = 2, /* these are tried before any fault */
};

const char *const verdict_names[VERDICT_COUNT] = {
	[VERDICT_UNTRIED] = "untried", [VERDICT_NOT_FIRED] = "not-fired",
	[VERDICT_SKIPPED] = "skipped", [VERDICT_SURVIVED] = "survived",
	[VERDICT_NOTED] = "noted",     [VERDICT_WAITING] = "waiting",
	[VERDICT_FINDING] = "finding",
};

const char *trial_own_rules(const struct trial *trial)
{
	return recipe_rules(trial->recipe, trial->site, trial->use, trial->long_ns);
}

const char *trial_rules(const struct trial *trial)
{
	if (!trial->recipe || trial->given_rules)
		return trial->given_rules;

	const char *rule = trial_own_rules(trial);

	return trial->first ? arena_format("%s;%s", trial_rules(trial->first), rule) : rule;
}

/* Recovery from a fault that still holds is other code than recovery from one that has passed. */
static uint64_t key_of_site(const struct call_site *site, const struct trial *first)
{
	unsigned stage = first ? 1 + fault_kinds[first->recipe->kind].lasts : 0;

	return hash_of_pair(hash_of_pair(call_site_hash(site), site->verb), stage);
}

static void add_trial(struct plan *plan, const struct trial *trial)
{
	struct trial *copy = arena_copy(trial, sizeof(*trial));

	ARENA_APPEND(plan->trials, plan->count, copy);
}

/* Recovery code and waits get only their first use, since their counts vary from run to run. */
static unsigned list_uses(const struct trial *trial, uint64_t uses[ROUNDS])
{
	bool is_counted = !trial->first && !fault_verb_polls_or_waits(trial->site->verb) &&
	                  !(trial->recipe->traits & TRAIT_FIRST_USE);
	uint64_t last = is_counted ? max_u64(trial->site->uses, 1) - 1 : 0;

	uses[0] = last / 2;
	uses[1] = 0;
	uses[2] = last;
	return trial->recipe->traits & TRAIT_SLOW ? 1 : ROUNDS;
}

static bool is_tried(const struct plan *plan, const struct trial *trial)
{
	if (!trial->is_strict)
		return !trial->first || !trial->first->is_strict;
	if (plan->strict_trials == STRICT_TO_FORCE_RACE)
		return trial->recipe->traits & TRAIT_HOLDS_COMPLETIONS;
	return plan->strict_trials == STRICT_ALWAYS && !(trial->recipe->traits & TRAIT_SLOW);
}

static void add_series(struct plan *plan, struct trial trial, uint64_t series_key)
{
	uint64_t uses[ROUNDS];
	unsigned rounds = list_uses(&trial, uses);
	struct series *series = arena_allocate(2 * sizeof(*series));

	trial.long_ns = plan->config->timeout_ns / 2;
	for (trial.round = 0; trial.round < rounds; trial.round++) {
		trial.use = uses[trial.round];
		for (unsigned strict = 0; strict <= 1; strict++) {
			trial.is_strict = strict;
			trial.series = &series[strict];
			trial.key = hash_of_pair(series_key, 2 * trial.round + strict);
			if ((trial.round == 0 || trial.use != uses[0]) && is_tried(plan, &trial))
				add_trial(plan, &trial);
		}
	}
}

/* A function by its name, with or without its scope; a file or a library by any part of its path.
 */
static bool is_named(const struct frame *frame, const char *text)
{
	const char *function = frame->source.function;
	size_t prefix = strlen(function) - min_u64(strlen(text), strlen(function));

	if (strcmp(function + prefix, text) == 0 && (prefix == 0 || function[prefix - 1] == ':'))
		return true;
	if (frame->owner != CODE_PROGRAM)
		return false;
	return (strpbrk(text, "./") && frame->source.file && strstr(frame->source.file, text)) ||
	       strcmp(basename(frame->module), text) == 0 ||
	       (strstr(frame->module, ".so") &&
	        strncmp(basename(frame->module), text, strlen(text)) == 0);
}

static bool is_wanted(const struct config *config, const struct call_site *site)
{
	const char *text = config->options->for_explore[EXPLORE_SITE];
	struct frames frames;

	if (!text)
		return true;
	call_site_frames(site, &frames);
	for (unsigned i = 0; i < frames.count; i++) {
		if (is_named(&frames.at[i], text))
			return true;
	}
	return false;
}

/* Processes in the same role have the same call sites, and one rule fires in them all. */
static void add_site(struct plan *plan, const struct call_site *site, struct trial *first)
{
	const struct config *config = plan->config;
	uint64_t site_key = key_of_site(site, first);
	unsigned before = plan->count;

	if (!hash_set_add(&plan->sites, site_key) || !is_wanted(config, site))
		return;
	for (const struct recipe *recipe = recipes; recipe < recipes + recipe_count; recipe++) {
		uint64_t key = hash_of_pair(site_key, (uint64_t)(recipe - recipes));

		/* Only the shard that has the first fault comes to the second. */
		if (recipe_fits(recipe, site) && !(first && recipe_heals(recipe)) &&
		    !(recipe->needs & ~plan->needs_met) &&
		    (!config->has_kinds || config->kinds[recipe->kind]) &&
		    (first || (key >> 32) % config->shard_count == config->shard))
			add_series(plan,
			           (struct trial){ .recipe = recipe, .site = site, .first = first },
			           key);
	}
	/* The WRs of a post have a site of their own, which stands for both. */
	if (site->verb == VERB_POST_SEND)
		return;
	if (first || fault_verb_polls_or_waits(site->verb))
		plan->point_count += plan->count > before;
	else
		plan->point_count += (unsigned)min_u64(site->uses, ROUNDS);
}

static unsigned find_needs_met(const struct config *config, const struct outcome *clean)
{
	unsigned met = config->has_kinds ? NEEDS_KINDS_OPTION | NEEDS_CM : 0;
	unsigned with_device = 0;
	bool has_unreliable_traffic = false;

	for (unsigned i = 0; i < clean->process_count; i++) {
		const struct process_report *process = &clean->processes[i];

		with_device += process->has_device;
		for (unsigned j = 0; j < process->site_count; j++) {
			if (strncmp(call_site_verb(&process->sites[j]), "rdma_", strlen("rdma_")) ==
			    0)
				met |= NEEDS_CM;
			has_unreliable_traffic |=
				!process->sites[j].verb && !process->sites[j].is_reliable;
		}
	}
	return met | (with_device > 1 ? NEEDS_PEER : 0) |
	       (has_unreliable_traffic ? 0 : NEEDS_ONLY_RC) |
	       (config->must_recover ? NEEDS_RECOVERY : 0);
}

static void add_sites(struct plan *plan, const struct outcome *outcome, struct trial *first)
{
	for (unsigned i = 0; i < outcome->process_count; i++) {
		for (unsigned j = 0; j < outcome->processes[i].site_count; j++)
			add_site(plan, &outcome->processes[i].sites[j], first);
	}
}

static bool is_narrowed(const struct config *config)
{
	return config->has_kinds || config->options->for_explore[EXPLORE_SITE];
}

/* Most real hosts have several devices. A user who describes the devices gets just those. */
static void add_second_device(struct plan *plan)
{
	if (is_narrowed(plan->config) || plan->config->shard ||
	    getenv_nonempty(VARIABLE_DEVICE_COUNT) || getenv_nonempty(VARIABLE_NAMED_DEVICES) ||
	    getenv_nonempty(VARIABLE_LISTEN))
		return;
	add_trial(plan, &(struct trial){ .has_second_device = true,
	                                 .series = arena_allocate(sizeof(struct series)),
	                                 .key = hash_of_text("second device") });
}

/* An exploration that is narrowed to some faults, or to one seed, tries no others. */
static void add_seeds(struct plan *plan)
{
	const struct config *config = plan->config;
	struct series *series = arena_allocate(sizeof(*series));

	if (plan->strict_trials == STRICT_TO_FORCE_RACE || is_narrowed(config) ||
	    getenv_nonempty(VARIABLE_SEED))
		return;
	for (unsigned seed = 1; seed <= SEEDS; seed++) {
		if (seed % config->shard_count == config->shard)
			add_trial(plan, &(struct trial){ .seed = seed,
			                                 .is_strict = true,
			                                 .series = series,
			                                 .key = hash_of_pair(seed, 0) });
	}
}

void plan_make(struct plan *plan, const struct config *config, const struct outcome *clean,
               enum strict_trials strict_trials)
{
	const char *given = config->replayed_rules;

	plan->config = config;
	plan->strict_trials = strict_trials;
	plan->needs_met = find_needs_met(config, clean);
	if (!given && config->guest) {
		guest_plan_make(plan, clean->processes);
	} else if (!given) {
		add_seeds(plan);
		add_second_device(plan);
		add_sites(plan, clean, NULL);
	}
	for (unsigned strict = 0; given && strict <= (strict_trials != STRICT_NEVER); strict++)
		add_trial(plan, &(struct trial){ .given_rules = *given ? given : NULL,
		                                 .is_strict = strict,
		                                 .series = arena_allocate(sizeof(struct series)) });
}

void plan_add_second_faults(struct plan *plan, struct trial *trial, struct outcome *outcome)
{
	unsigned before = plan->count;

	if (trial->recipe && !trial->first && !recipe_heals(trial->recipe))
		add_sites(plan, outcome, trial);
	outcome->is_referenced |= plan->count > before;
	trial->series->reaches_new_code |= plan->count > before;
}

/*
 * A lower rank runs sooner. Every series gets its middle use, where the program is in its steady
 * state, before any gets another. But a series that has reached new code gets all its uses at once.
 */
static unsigned rank_of(const struct trial *trial)
{
	unsigned round = trial->series->reaches_new_code ? 0 : trial->round;

	if (trial->turn)
		return trial->turn;
	if (!trial->recipe)
		return trial->seed > EARLY_SEEDS ? recipe_count : 0;
	return round * recipe_count + (unsigned)(trial->recipe - recipes);
}

static bool comes_before(const struct trial *trial, const struct trial *other)
{
	if (rank_of(trial) != rank_of(other) || !trial->site || !other->site)
		return rank_of(trial) < rank_of(other);
	if (!trial->first != !other->first)
		return trial->first;
	/* Not by which process started first, which is a race. */
	return trial->site->process->role < other->site->process->role;
}

struct trial *plan_next(const struct plan *plan)
{
	struct trial *best = NULL;

	for (unsigned i = 0; i < plan->count; i++) {
		struct trial *trial = plan->trials[i];

		if (!trial->is_started && (!best || comes_before(trial, best)))
			best = trial;
	}
	return best;
}
