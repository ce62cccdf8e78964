/*
 * Loads this process's fault rules, and adds, heals and publishes them.
 *
 * Each `shadownic run` around this process has run stats: a shared folder with a tally of each
 * rule's firings, by which that run checks that its rules fired. A job, which `shadownic env`
 * starts and `shadownic verify` checks, has run stats too. See diag/run_stats.h.
 */
#include "runtime/rule_set.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "diag/call_log.h"
#include "diag/call_site.h"
#include "diag/stats.h"
#include "fabric/folder.h"
#include "fabric/host_faults.h"
#include "fault/guest.h"
#include "os/log.h"
#include "os/self.h"
#include "util/clock.h"
#include "util/lock.h"
#include "util/random.h"

_Static_assert(RUN_STATS_MAX_RULES - RUN_STATS_MAX_INJECTED >= FAULT_MAX_RULES,
               "the run stats must hold every rule");

static uint64_t now_ns(void *context)
{
	return clock_now_ns();
}

int rule_set_publish_to_host(const struct rule_set *rule_set, const struct fault_rule *rule,
                             const char *device, uint64_t publisher_id)
{
	struct host_firing firing = {
		.effect = fault_kinds[rule->kind].host_effect,
		.publisher_id = publisher_id,
		.for_ns = rule->for_ns,
		.stage_ns = rule->stage_ns,
		.device = device,
		.name = fault_rule_name(rule),
		.rule = rule->text,
	};

	return host_fault_publish(rule_set->folder, &firing);
}

/*
 * The effect of a `kill` rule. It reports at once, although the caller may hold the device's lock,
 * because the process ends here.
 */
static void kill_process(void *rule_set)
{
	firings_report(rule_set);
	stats_record_fatal_signal(SIGKILL);
	kill(getpid(), SIGKILL);
	/* Process 1 of a container is immune to its own signals. */
	_exit(128 + SIGKILL);
}

int rule_set_find_folder(struct rule_set *rule_set)
{
	int error = rule_set->folder[0]
	                    ? 0
	                    : fabric_folder(rule_set->settings->fabric, rule_set->folder);

	if (error)
		rule_set->folder[0] = '\0';
	return error;
}

static bool is_program(const char *name)
{
	const char *slash = strrchr(name, '/');
	char program[NAME_MAX + 1];

	self_program_name(program);
	name = slash ? slash + 1 : name;
	/* Also try the name that the program was started under, which may be a symbolic link's. */
	return text_same_word(name, program) || text_same_word(name, program_invocation_short_name);
}

static bool has_argument(const char *text)
{
	char *line = self_command_line();
	bool found = line && strstr(line, text);

	free(line);
	return found;
}

static bool matches_mpi_rank(const struct fault_rule *rule)
{
	uint32_t mpi_rank;

	return rule->has_rank && settings_mpi_rank(&mpi_rank) && mpi_rank == rule->rank;
}

bool rule_set_is_meant_for(const struct rule_set *rule_set, struct fault_rule *rule)
{
	struct parse_error unused;

	if (rule_set->serves_guest ? fault_rule_check_for_guest(rule, &unused)
	                           : fault_rule_needs_guest(rule))
		return false;
	return (!rule->exe || is_program(rule->exe)) && (!rule->argv || has_argument(rule->argv)) &&
	       (!rule->has_rank || matches_mpi_rank(rule)) &&
	       fault_rule_resolve_device(rule, rule_set->settings, &unused) == 0;
}

/*
 * Adds the job's run stats to `enclosing_runs`, for a rule that no run checks. If they cannot be
 * opened, the rule still fires.
 */
static void join_job(struct rule_set *rule_set)
{
	struct run_stats *job = &rule_set->enclosing_runs.runs[rule_set->enclosing_runs.count];

	if (rule_set->has_job)
		return;
	rule_set->has_job = true;
	for (unsigned i = 0; i < rule_set->enclosing_runs.count; i++) {
		if (run_stats_is_job(&rule_set->enclosing_runs.runs[i]))
			return;
	}
	if (rule_set_find_folder(rule_set) == 0 && run_stats_join_job(job, rule_set->folder) == 0)
		rule_set->enclosing_runs.count++;
}

static unsigned required_flags_of(const struct fault_rule *rule)
{
	return run_stats_required_flags(rule->optional, rule->has_rank);
}

/*
 * Creates the rule's tallies. This is done when the rule is added, since by the time of a firing
 * the program may have no descriptor to spare.
 */
static void add_to_run_stats(const struct rule_set *rule_set, const struct fault_rule *rule,
                             enum rule_origin origin, struct run_stats_rule **tallies)
{
	for (unsigned i = 0; i < rule_set->enclosing_runs.count; i++) {
		tallies[i] =
			run_stats_add_rule(&rule_set->enclosing_runs.runs[i], rule->text, origin);
		if (tallies[i] && matches_mpi_rank(rule))
			tallies[i]->flags |= RULE_RANK_EXISTS;
	}
}

int rule_set_add(struct rule_set *rule_set, struct fault_rule *rule, enum rule_origin origin,
                 struct loaded_rule **added)
{
	struct loaded_rule *loaded = calloc(1, sizeof(*loaded));
	int error = loaded ? 0 : ENOMEM;

	if (!error && rule->host_scope)
		error = rule_set_find_folder(rule_set);
	if (!error) {
		if (origin == ORIGIN_INJECTED && rule_set->enclosing_runs.count == 0)
			join_job(rule_set);
		loaded->rule = *rule;
		loaded->origin = origin;
		add_to_run_stats(rule_set, rule, origin, loaded->firings.tallies);
		firings_reserve_stats(loaded);
		error = faults_add(&rule_set->faults, &loaded->rule, origin != ORIGIN_SETTINGS);
	}
	if (error) {
		if (loaded)
			firings_release_stats(loaded);
		fault_rule_free(rule);
		free(loaded);
		return error;
	}
	loaded->older = rule_set->newest;
	*added = rule_set->newest = loaded;
	return 0;
}

/* Makes `shadownic verify` check that this injected rule has fired. */
void rule_set_require_firing(const struct rule_set *rule_set, const struct loaded_rule *loaded)
{
	if (rule_set->enclosing_runs.count > 0 && loaded->firings.tallies[0])
		loaded->firings.tallies[0]->flags |= required_flags_of(&loaded->rule);
}

bool rule_set_heal(struct rule_set *rule_set, struct loaded_rule *loaded)
{
	bool was_live = !loaded->is_healed && faults_remove(&rule_set->faults, &loaded->rule);

	loaded->is_healed = true;
	firings_release_stats(loaded);
	return was_live;
}

/*
 * Makes `shadownic verify` check a rule that no enclosing run checks. That happens when the user
 * set the variable by hand, or the run's stats cannot be opened.
 */
static int require_in_job(struct rule_set *rule_set, struct fault_rule *rule)
{
	struct parse_error why;

	if (fault_rule_resolve_device(rule, rule_set->settings, &why)) {
		log_line("%s: %s", rule->text, why.text);
		return EINVAL;
	}
	join_job(rule_set);
	for (unsigned i = 0; i < rule_set->enclosing_runs.count; i++) {
		const struct run_stats *run_stats = &rule_set->enclosing_runs.runs[i];
		struct run_stats_rule *tally =
			run_stats_is_job(run_stats)
				? run_stats_add_rule(run_stats, rule->text, ORIGIN_SETTINGS)
				: NULL;

		if (tally)
			tally->flags |= required_flags_of(rule);
	}
	return 0;
}

/* A second copy of a rule would fire at the same points, and each firing would be counted twice. */
static bool is_loaded(const struct rule_set *rule_set, const struct fault_rule *rule)
{
	for (const struct loaded_rule *loaded = rule_set->newest; loaded; loaded = loaded->older) {
		if (strcmp(loaded->rule.text, rule->text) == 0)
			return true;
	}
	return false;
}

/* Adds the rules from the environment variables. */
static int add_inherited_rules(struct rule_set *rule_set, struct fault_rule_list *list)
{
	struct run_stats_rule *tallies[RUN_STATS_MAX_NESTING + 1];
	struct loaded_rule *loaded;
	int error = 0;

	for (unsigned i = 0; !error && i < list->count; i++) {
		if (!run_stats_set_checks_rule(&rule_set->enclosing_runs, list->rules[i].text))
			error = require_in_job(rule_set, &list->rules[i]);
	}
	for (unsigned i = 0; !error && i < list->count; i++) {
		struct fault_rule *rule = &list->rules[i];

		if (is_loaded(rule_set, rule))
			continue;
		if (!rule_set_is_meant_for(rule_set, rule)) {
			add_to_run_stats(rule_set, rule, ORIGIN_SETTINGS, tallies);
			continue;
		}
		error = rule_set_add(rule_set, rule, ORIGIN_SETTINGS, &loaded);
		/* rule_set_add() has taken over the rule's strings. */
		*rule = (struct fault_rule){ 0 };
		if (error)
			log_line("cannot set the faults: %s", strerror(error));
	}
	return error;
}

int rule_set_load(struct rule_set *rule_set, const struct settings *settings)
{
	struct fault_options options = { .seed = settings->seed,
		                         .strict = settings->strict,
		                         .time_scale = settings->time_scale,
		                         .captures = settings->pcap != NULL };
	struct fault_hooks hooks = {
		.context = rule_set,
		.now_ns = now_ns,
		.fired = firings_count,
		.report = firings_report,
		.kill = kill_process,
		.site_answer = site_answer,
		.look_up_site = site_look_up,
		.visited = call_log_start() ? call_log_note_visit : NULL,
	};
	struct fault_rule_list list = { 0 };
	struct parse_error why;
	int error = fault_rule_list_read_environment(&list, &why);

	if (error)
		log_line("%s", why.text);
	if (!error && !settings->has_seed && fault_rule_list_is_random(&list)) {
		options.seed = (uint32_t)random_unseeded();
		log_line("the seed of process %d is %" PRIu64 "; " VARIABLE_SEED " repeats it",
		         getpid(), options.seed);
	}
	if (!error) {
		rule_set->settings = settings;
		rule_set->publisher_id = random_unseeded();
		faults_init(&rule_set->faults, &options, &hooks);
		run_stats_set_open(&rule_set->enclosing_runs);
		error = add_inherited_rules(rule_set, &list);
	}
	fault_rule_list_free(&list);
	return error;
}
