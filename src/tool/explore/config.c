/* Checks the options of `shadownic explore`, and converts them to a struct config. */
#include "tool/explore/config.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "fault/guest.h"
#include "fault/kinds.h"
#include "tool/common/environment.h"
#include "tool/common/memory.h"
#include "tool/common/reach.h"
#include "tool/explore/arena.h"
#include "tool/explore/guest/command.h"
#include "tool/explore/guest/plan.h"
#include "tool/explore/recipes.h"
#include "util/clock.h"

enum {
	MAX_JOBS = 256,
	MAX_SHARDS = 1 << 16,
};

static int read_jobs(const char *text, unsigned *jobs)
{
	uint64_t number = 1;

	if (text && (!text_to_number(text, MAX_JOBS, &number) || number == 0)) {
		log_line("--jobs takes a number from 1 to %d, not '%.64s'", MAX_JOBS, text);
		return EINVAL;
	}
	*jobs = (unsigned)number;
	return 0;
}

static int read_kinds(const char *text, struct config *config)
{
	struct parse_error why;
	int error = 0;

	config->has_kinds = text;
	for (char *rest = arena_text(text), *word;
	     !error && rest && (word = text_next_field(&rest, ","));) {
		const struct fault_kind_spec *spec =
			text_look_up(WORD_TABLE(fault_kinds), word, "kind of fault", &why);

		if (!spec)
			error = EINVAL;
		else if (config->guest &&
		         !guest_plan_has_kind((enum fault_kind)(spec - fault_kinds)))
			error = parse_error(&why, "explore does not try %s on a guest", spec->name);
		else if (!config->guest && spec->guests == GUESTS_ONLY)
			error = parse_error(&why, "%s applies only to 'shadownic vm'", spec->name);
		else if (!config->guest &&
		         !recipes_have_kind((enum fault_kind)(spec - fault_kinds)))
			error = parse_error(&why,
			                    "explore does not try %s; 'shadownic run --fault' does",
			                    spec->name);
		else
			config->kinds[spec - fault_kinds] = true;
	}
	if (error)
		log_line("--kinds: %s", why.text);
	return error;
}

static bool read_range(char *text, uint64_t *first, uint64_t *last)
{
	const char *start = text_next_field(&text, "-");

	return text_to_number(start, EXIT_STATUS_COUNT - 1, first) &&
	       text_to_number(text ? text : start, EXIT_STATUS_COUNT - 1, last) && *first > 0 &&
	       *first <= *last;
}

static int read_wrong_exits(const char *text, bool *wrong_exits)
{
	uint64_t first, last;

	for (char *rest = arena_text(text), *word; rest && (word = text_next_field(&rest, ","));) {
		if (!read_range(word, &first, &last)) {
			log_line("--wrong-exit takes statuses from 1 to 255, such as 3 or 2,10-20, "
			         "not '%.64s'",
			         text);
			return EINVAL;
		}
		while (first <= last)
			wrong_exits[first++] = true;
	}
	return 0;
}

static int read_wrong_output(const char *text, struct config *config)
{
	regex_t *pattern = arena_allocate(sizeof(*pattern));
	int error = text ? regcomp(pattern, text, REG_EXTENDED | REG_NOSUB) : 0;
	char why[128];

	if (!error) {
		config->wrong_output = text ? pattern : NULL;
		return 0;
	}
	regerror(error, pattern, why, sizeof(why));
	log_line("--wrong-output: '%.64s' is not a regular expression: %s", text, why);
	return EINVAL;
}

static int read_shard(const char *text, struct config *config)
{
	char *rest = arena_text(text ? text : "1/1");
	const char *first = text_next_field(&rest, "/");
	uint64_t shard, count;

	if (!rest || !text_to_number(rest, MAX_SHARDS, &count) ||
	    !text_to_number(first, count, &shard) || shard == 0) {
		log_line("--shard takes K/N with K from 1 to N, such as 2/4, not '%.64s'", text);
		return EINVAL;
	}
	config->shard = (unsigned)shard - 1;
	config->shard_count = (unsigned)count;
	return 0;
}

static int read_replay(const char *text, struct config *config)
{
	struct fault_rule_list list = { 0 };
	struct parse_error why;

	if (!text)
		return 0;

	int error = text_same_word(text, "none") ? 0 : fault_rule_list_parse(&list, text, &why);

	for (unsigned i = 0; !error && config->guest && i < list.count; i++)
		error = fault_rule_check_for_guest(&list.rules[i], &why);
	if (!error && config->options->for_explore[EXPLORE_STATE])
		error = parse_error(&why, "it cannot be used with --state");
	if (error)
		log_line("--replay: %s", why.text);
	config->replayed_rules = "";
	for (unsigned i = 0; i < list.count; i++)
		config->replayed_rules = arena_format("%s%s%s", config->replayed_rules,
		                                      i ? ";" : "", list.rules[i].text);
	fault_rule_list_free(&list);
	return error;
}

/* Each run gets the settings of the options, and none from an enclosing run or job. */
static int apply_settings(const struct config *config)
{
	static const char *const ours[] = { VARIABLE_FABRIC,      VARIABLE_FAULT_RULES,
		                            VARIABLE_FAULT_FILES, VARIABLE_STRICT,
		                            VARIABLE_LOG,         VARIABLE_RUN_STATS,
		                            VARIABLE_REPORT,      VARIABLE_EXPECT_EXIT,
		                            VARIABLE_TIME_SCALE,  VARIABLE_REQUIRE_TRAFFIC,
		                            VARIABLE_BASELINE,    VARIABLE_TIMELINE };
	struct environment environment = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(ours); i++)
		unsetenv(ours[i]);

	/* A guest is slow, and its kernel's timers run in real time. */
	int error = config->guest ? 0 : environment_set(VARIABLE_TIME_SCALE, DEFAULT_TIME_SCALE);

	if (!error)
		error = environment_apply(&environment, config->options);
	environment_free(&environment);
	return error;
}

int config_read(struct config *config, const struct options *options)
{
	const char *const *given = options->for_explore;

	*config = (struct config){ .options = options,
		                   .command = options->operands,
		                   .is_pedantic = given[EXPLORE_PEDANTIC],
		                   .wants_timelines = given[EXPLORE_HTML],
		                   .must_recover = given[EXPLORE_MUST_RECOVER] };
	inheritance_note_descriptors(&config->inheritance);
	if (!*config->command) {
		log_line("no program given: shadownic explore [OPTIONS] -- CMD [ARG]...");
		return EINVAL;
	}
	if (guest_read_command(config) ||
	    options_read_time("--timeout", given[EXPLORE_TIMEOUT], &config->timeout_ns) ||
	    options_read_time("--budget", given[EXPLORE_BUDGET], &config->budget_ns) ||
	    read_jobs(given[EXPLORE_JOBS], &config->jobs) || read_kinds(options->kinds, config) ||
	    read_wrong_exits(given[EXPLORE_WRONG_EXIT], config->wrong_exits) ||
	    read_wrong_output(given[EXPLORE_WRONG_OUTPUT], config) ||
	    read_shard(given[EXPLORE_SHARD], config) || read_replay(given[EXPLORE_REPLAY], config))
		return EINVAL;
	if (!config->guest)
		warn_if_not_preloadable(*config->command);
	return apply_settings(config);
}

void config_free(struct config *config)
{
	if (config->wrong_output)
		regfree(config->wrong_output);
	guest_free_command(config);
}

bool config_judges(const struct config *config, const char *program, const char *command_line)
{
	if (!config->options->judged)
		return true;

	char *copy = memory_or_exit(strdup(config->options->judged));
	char *started_as = memory_or_exit(strndup(command_line, strcspn(command_line, " ")));
	bool is_named = false;

	for (char *rest = copy, *word; (word = text_next_field(&rest, ","));)
		is_named |= text_same_word(basename(word), program) ||
		            text_same_word(basename(word), basename(started_as));
	free(started_as);
	free(copy);
	return is_named;
}
