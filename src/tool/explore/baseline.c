/*
 * The clean runs, which have no fault. They show whether the command passes, how long it takes,
 * where it calls verbs, and what is amiss even without a fault.
 *
 * An outcome is what one run has shown, and an observation is one thing that is amiss in it. A role
 * identifies a process across runs, by its program and arguments. The loose role and the loose hash
 * of a call site leave out the arguments' text.
 */
#include <dirent.h>

#include "os/log.h"
#include "tool/explore/exploration.h"
#include "util/clock.h"

#define CLEAN_LIMIT_NS (600 * NS_PER_S)
#define LEAST_TIMEOUT_NS (2 * NS_PER_S)
#define TIMEOUT_UNIT_NS (100 * NS_PER_MS)
#define LONGEST_REPEATED_NS (10 * NS_PER_S)

enum {
	TIMEOUT_PER_CLEAN_RUN = 3,
	MAX_NEW_FILES_NAMED = 5,
	CLEAN_ATTEMPTS = 3,
};

/* A guest's driver may wait out a command's timeout, and only then get stuck. */
static uint64_t default_timeout(const struct config *config, uint64_t duration_ns)
{
	return (config->guest ? 2 * config->guest->stuck_after_ns : LEAST_TIMEOUT_NS) +
	       TIMEOUT_PER_CLEAN_RUN * duration_ns / TIMEOUT_UNIT_NS * TIMEOUT_UNIT_NS;
}

/*
 * Describes a clean run. After the first, one may be much slower, as under --strict, but it is
 * stuck if it does nothing on the device for long.
 */
static struct run_order clean_order(const struct exploration *exploration)
{
	const struct config *config = &exploration->config;
	struct run_order order = { .config = config,
		                   .history = &exploration->history,
		                   .purpose = RUN_CLEAN,
		                   .timeout_ns = config->timeout_ns
		                                         ? CONFIRMATION_FACTOR * config->timeout_ns
		                                         : CLEAN_LIMIT_NS };

	if (exploration->clean) {
		uint64_t duration_ns = exploration->clean->duration_ns;

		order.timeout_ns = 30 * duration_ns + 30 * NS_PER_S;
		order.quiet_limit_ns =
			CONFIRMATION_FACTOR * (config->timeout_ns
		                                       ? max_u64(config->timeout_ns, duration_ns)
		                                       : default_timeout(config, duration_ns));
	}
	return order;
}

static void give_up(struct exploration *exploration, struct outcome *outcome, const char *error)
{
	outcome->is_referenced = true;
	exploration->error = error;
	exploration->error_output = outcome_last_lines(outcome, OUTPUT_LINES_KEPT);
}

static bool can_be_explored(struct exploration *exploration)
{
	struct outcome *clean = exploration->clean;
	bool has_device = false;
	bool has_judged = false;

	for (unsigned i = 0; i < clean->process_count; i++) {
		const struct process_report *process = &clean->processes[i];

		has_device |= process->has_device;
		has_judged |= config_judges(&exploration->config, process->program,
		                            process->command_line);
		if (process->has_more_sites)
			log_line("%s calls verbs from more stacks than are recorded; the first are "
			         "tried",
			         process->program);
	}
	if (outcome_failure(clean))
		return false;
	if (!has_device)
		give_up(exploration, clean, "the command opens no RDMA device");
	else if (!has_judged)
		give_up(exploration, clean,
		        arena_format("no process of --judge %s uses the device",
		                     exploration->config.options->judged));
	return !exploration->error;
}

/* The same process in another run, or NULL. */
static const struct process_report *find_counterpart(const struct outcome *outcome,
                                                     const struct process_report *process)
{
	const struct process_report *similar = NULL;

	for (unsigned i = 0; i < outcome->process_count; i++) {
		if (outcome->processes[i].role == process->role)
			return &outcome->processes[i];
		if (outcome->processes[i].loose_role == process->loose_role)
			similar = &outcome->processes[i];
	}
	return similar;
}

static const struct call_site *find_site(const struct process_report *process,
                                         const struct call_site *site)
{
	for (unsigned i = 0; process && i < process->site_count; i++) {
		if (process->sites[i].loose_hash == site->loose_hash &&
		    process->sites[i].verb == site->verb)
			return &process->sites[i];
	}
	return NULL;
}

struct comparison {
	unsigned sites; /* of the first clean run */
	unsigned missing;
	bool has_lost_traffic;
	bool has_new_hashes;
};

/* Finds the processes whose arguments vary. Lowers each count of uses to one that both reach. */
static struct comparison compare_with_first(struct exploration *exploration,
                                            const struct outcome *again)
{
	struct comparison result = { 0 };
	bool had_traffic = false;
	bool has_traffic = false;

	for (unsigned i = 0; i < exploration->clean->process_count; i++) {
		struct process_report *process = &exploration->clean->processes[i];
		const struct process_report *other = find_counterpart(again, process);

		if (other && other->role != process->role && !process->has_varying_arguments)
			process->has_varying_arguments = result.has_new_hashes = true;
		for (unsigned j = 0; j < process->site_count; j++) {
			struct call_site *site = &process->sites[j];
			const struct call_site *same = find_site(other, site);

			if (fault_verb_polls_or_waits(site->verb))
				continue;
			result.sites++;
			result.missing += !same;
			had_traffic |= site->verb == VERB_NONE;
			has_traffic |= same && site->verb == VERB_NONE;
			if (same && !exploration->plan.config)
				site->uses = min_u64(site->uses, same->uses);
		}
	}
	result.has_lost_traffic = had_traffic && !has_traffic;
	return result;
}

/* Remembers the names in the current folder. Returns those that it did not know, or NULL. */
static const char *note_files(struct hash_set *files)
{
	DIR *folder = opendir(".");
	const char *names = NULL;
	unsigned count = 0;

	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		if (hash_set_add(files, hash_of_text(entry->d_name)) &&
		    count++ < MAX_NEW_FILES_NAMED)
			names = arena_format("%s%s'%s'", names ? names : "", names ? ", " : "",
			                     entry->d_name);
	}
	if (folder)
		closedir(folder);
	return names;
}

static const char *suggest_cause(struct exploration *exploration)
{
	const char *names = note_files(&exploration->files);

	return names ? arena_format("An earlier run has left %s in this folder", names)
	             : "An earlier run may have left a lock, a socket or another file behind";
}

/* The same hang or crash again, with no fault, is a race and nothing that a run left behind. */
static bool repeats_observation_of(const struct outcome *again, const struct outcome *suspect)
{
	for (unsigned i = 0; suspect && i < again->observations.count; i++) {
		const struct observation *observation = again->observations.at[i];

		if (observation->is_suspected && observation->pid &&
		    observation_find(&suspect->observations, observation->id))
			return true;
	}
	return false;
}

/* A quick failure may be a race, which the trials can then find. It is worth another attempt. */
static bool may_pass_next_time(const struct outcome *outcome, unsigned attempts)
{
	return outcome && outcome_failure(outcome) && !outcome->is_stuck &&
	       !outcome->server_failure && outcome->duration_ns < LONGEST_REPEATED_NS &&
	       attempts < CLEAN_ATTEMPTS;
}

enum recheck_result baseline_recheck(struct exploration *exploration, const struct outcome *suspect)
{
	struct run_order order = clean_order(exploration);
	struct outcome *again = pool_run_in_overtime(&exploration->pool, &order);

	for (unsigned attempts = 1; may_pass_next_time(again, attempts); attempts++) {
		pool_release(again);
		again = pool_run_in_overtime(&exploration->pool, &order);
	}
	if (!again)
		return RECHECK_STOP;

	const char *failure = outcome_failure(again);
	struct comparison comparison = compare_with_first(exploration, again);

	if (!failure && (comparison.has_lost_traffic || 2 * comparison.missing > comparison.sites))
		failure = arena_format("takes another path, and misses %u of its %u call sites",
		                       comparison.missing, comparison.sites);
	if (failure && !repeats_observation_of(again, suspect))
		give_up(exploration, again,
		        arena_format("the command passed at first, but with no fault it now %s. %s",
		                     failure, suggest_cause(exploration)));
	pool_release(again);
	if (exploration->error)
		return RECHECK_STOP;
	return comparison.has_new_hashes ? RECHECK_NEW_HASHES : RECHECK_SAME;
}

static void learn(struct exploration *exploration, struct outcome *outcome, uint64_t *longest_ns)
{
	history_learn(&exploration->history, outcome);
	*longest_ns = max_u64(*longest_ns, outcome->duration_ns);
}

static void try_serving_twice(struct exploration *exploration, uint64_t *longest_ns)
{
	struct run_order order = clean_order(exploration);

	order.always_retests = true;

	struct outcome *outcome = pool_run_alone(&exploration->pool, &order);

	exploration->history.serves_again = outcome && outcome->retest == RETEST_PASSED;
	if (exploration->history.serves_again)
		learn(exploration, outcome, longest_ns);
	else if (outcome)
		log_line("even with no fault the servers pass only one test, so none is run after "
		         "healing");
	pool_release(outcome);
}

/* There is no timeout yet, unless the user gave one, but a confirmation needs one. */
static void judge_clean_run(struct exploration *exploration, struct outcome *outcome,
                            bool is_strict)
{
	struct config *config = &exploration->config;
	uint64_t given_timeout_ns = config->timeout_ns;

	config->timeout_ns = max_u64(clean_order(exploration).quiet_limit_ns / CONFIRMATION_FACTOR,
	                             outcome->is_stuck ? 0 : outcome->duration_ns);
	findings_judge_trial(exploration, &(struct trial){ .is_strict = is_strict }, outcome);
	config->timeout_ns = given_timeout_ns;
}

/*
 * Judges the first clean run's observations of `types`, which has a bit for each type, and removes
 * them from it.
 */
static void judge_first_run(struct exploration *exploration, unsigned types)
{
	struct outcome *clean = exploration->clean;
	struct observation_list all = clean->observations;
	struct observation_list lists[2] = { 0 };

	for (unsigned i = 0; i < all.count; i++) {
		struct observation_list *list = &lists[types >> all.at[i]->type & 1];

		ARENA_APPEND(list->at, list->count, all.at[i]);
	}
	clean->observations = lists[true];
	judge_clean_run(exploration, clean, false);
	clean->observations = lists[false];
	/* A kernel that warns with no fault does so in every run, and no fault is to blame. */
	for (unsigned i = 0; i < lists[true].count; i++) {
		if (lists[true].at[i]->type == OBSERVED_WARNING)
			hash_set_add(&exploration->history.clean_run_ids,
			             hash_of_text(lists[true].at[i]->id));
	}
}

/* Sets `clean`, unless the pool closes first. */
static void run_first(struct exploration *exploration)
{
	struct run_order order = clean_order(exploration);
	unsigned attempts = 0;

	order.is_first = order.checks = true;
	do {
		struct outcome *outcome = pool_run_alone(&exploration->pool, &order);

		if (!outcome)
			return;
		outcome->is_referenced = true;
		exploration->clean = outcome;
		if (outcome_failure(outcome) && !exploration->first_failure) {
			exploration->first_failure = arena_format("with no fault, the command %s",
			                                          outcome_failure(outcome));
			exploration->error_output = outcome_last_lines(outcome, OUTPUT_LINES_KEPT);
		}
		judge_first_run(exploration,
		                exploration->config.guest
		                        ? ~0U
		                        : 1 << OBSERVED_MISUSE | 1 << OBSERVED_WRONG_RESULT);
	} while (may_pass_next_time(exploration->clean, ++attempts));
	/* A limit is blamed only if every attempt failed. */
	if (outcome_failure(exploration->clean))
		judge_first_run(exploration, 1 << OBSERVED_LIMIT);
	if (exploration->first_failure && !outcome_failure(exploration->clean))
		log_line("%s at first, and then passes; looking for the race",
		         exploration->first_failure);
	else if (exploration->first_failure && exploration->lists[LIST_FINDINGS].count)
		log_line("%s, so no fault is tried", exploration->first_failure);
}

/* Under --strict completions are late, so the program reaches waits that it otherwise skips. */
static void add_strict_wait_sites(struct process_report *process,
                                  const struct process_report *strict)
{
	struct call_site *sites =
		arena_allocate((process->site_count + strict->site_count) * sizeof(*sites));

	for (unsigned i = 0; i < process->site_count; i++)
		sites[i] = process->sites[i];
	process->sites = sites;
	for (unsigned i = 0; i < strict->site_count; i++) {
		if (!fault_verb_polls_or_waits(strict->sites[i].verb) ||
		    find_site(process, &strict->sites[i]))
			continue;
		sites[process->site_count] = strict->sites[i];
		sites[process->site_count++].process = process;
	}
}

/* What goes wrong here is a finding. If the run fails, no fault is tried with --strict. */
static void try_strict_clean_run(struct exploration *exploration, uint64_t *longest_ns)
{
	struct run_order order = clean_order(exploration);

	order.is_strict = order.checks = true;

	struct outcome *outcome = pool_run_alone(&exploration->pool, &order);
	const char *failure = outcome ? outcome_failure(outcome) : NULL;

	if (!outcome || (failure && baseline_recheck(exploration, NULL) == RECHECK_STOP)) {
		pool_release(outcome);
		return;
	}
	outcome->is_referenced = true;
	judge_clean_run(exploration, outcome, true);
	for (unsigned i = 0; i < exploration->clean->process_count; i++) {
		struct process_report *process = &exploration->clean->processes[i];

		if (find_counterpart(outcome, process))
			add_strict_wait_sites(process, find_counterpart(outcome, process));
	}
	if (failure) {
		exploration->strict_trials =
			outcome->is_stuck ? STRICT_TO_FORCE_RACE : STRICT_NEVER;
		log_line("under --strict the command %s with no fault, so %s tried with --strict",
		         failure, outcome->is_stuck ? "only races are" : "no fault is");
		return;
	}
	exploration->strict_trials = STRICT_ALWAYS;
	compare_with_first(exploration, outcome);
	outcome->observations.count = 0;
	learn(exploration, outcome, longest_ns);
}

static void try_parallel_clean_runs(struct exploration *exploration, uint64_t *longest_ns)
{
	struct config *config = &exploration->config;
	struct run_order order = clean_order(exploration);
	const char *failure = NULL;
	void *unused;

	for (unsigned i = 0; i < config->jobs && !pool_is_closed(&exploration->pool); i++)
		pool_start(&exploration->pool, &order, NULL);
	for (struct outcome *outcome; (outcome = pool_next(&exploration->pool, &unused));) {
		if (outcome_failure(outcome))
			failure = outcome_failure(outcome);
		else
			learn(exploration, outcome, longest_ns);
		pool_release(outcome);
	}
	if (!failure)
		return;
	log_line("with %u runs at once, each in a network of its own, the command %s; running one "
	         "at a time",
	         config->jobs, failure);
	config->jobs = 1;
	config->is_isolated = false;
}

static void decide_on_jobs(struct config *config)
{
	int error = config->jobs > 1 ? pool_probe_isolation() : 0;

	if (error) {
		log_line("this machine refuses user and network namespaces (%s); running one job",
		         strerror(error));
		config->jobs = 1;
	}
	config->is_isolated = config->jobs > 1;
}

bool baseline_run(struct exploration *exploration)
{
	struct config *config = &exploration->config;
	uint64_t longest_ns = 0;

	note_files(&exploration->files);
	run_first(exploration);
	if (!exploration->clean || !can_be_explored(exploration))
		return false;
	if (!exploration->clean->is_traced)
		log_line("ptrace is refused here, so hangs and crashes will have no stacks, and "
		         "several may count as one");
	learn(exploration, exploration->clean, &longest_ns);
	if (config->options->server_count)
		try_serving_twice(exploration, &longest_ns);
	if (!config->guest)
		try_strict_clean_run(exploration, &longest_ns);
	if (exploration->error)
		return false;
	/* Guests have networks of their own anyway. */
	if (!config->guest)
		decide_on_jobs(config);
	if (config->jobs > 1)
		try_parallel_clean_runs(exploration, &longest_ns);
	if (!config->timeout_ns)
		config->timeout_ns = default_timeout(config, longest_ns);
	else if (longest_ns > config->timeout_ns)
		log_line("a clean run takes %.1f s, which is more than --timeout",
		         (double)longest_ns / 1e9);
	return true;
}
