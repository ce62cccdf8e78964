#include "tool/explore/config.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "fault/kinds.h"
#include "tool/common/environment.h"
#include "tool/common/joined.h"
#include "tool/common/memory.h"
#include "tool/common/reach.h"
#include "tool/explore/plan.h"
#include "util/clock.h"

/* The longest of the usual waits, rdma_cm's for an answer, then takes about 0.15 s. */
#define DEFAULT_TIME_SCALE "0.002"

enum {
	MAX_JOBS = 256
};

/* As in a rule; but a bare number is seconds, as for timeout(1). */
static int read_time(const char *option, const char *text, uint64_t *ns)
{
	struct fault_value value = { 0 };
	struct parse_error why;
	char word[64];

	if (!text)
		return 0;
	(void)snprintf(word, sizeof(word), "%.40s%s", text,
	               text[strspn(text, "0123456789.")] ? "" : "s");
	if (fault_key_parse(&fault_keys[KEY_FOR], word, &value, &why) == 0) {
		*ns = value.number;
		return 0;
	}
	log_line("%s takes a time above 0 in ms, s or min, such as 2s, not '%.64s'", option, text);
	return EINVAL;
}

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

static int read_kinds(const char *text, uint32_t *kinds)
{
	char *copy = text ? memory_or_exit(strdup(text)) : NULL;
	struct parse_error why;
	int error = 0;

	for (char *rest = copy, *word; !error && rest && (word = text_next_field(&rest, ","));) {
		const struct fault_kind_spec *spec =
			text_look_up(WORD_TABLE(fault_kinds), word, "kind of fault", &why);

		if (!spec)
			error = EINVAL;
		else if (!plan_knows((enum fault_kind)(spec - fault_kinds)))
			error = complain(&why,
			                 "explore does not try %s; 'shadownic run --fault' does",
			                 spec->name);
		else
			*kinds |= 1U << (spec - fault_kinds);
	}
	if (error)
		log_line("--kinds: %s", why.text);
	free(copy);
	return error;
}

/* Each run gets the settings of the options, and none from a run or a job around us. */
static int apply_settings(const struct options *options)
{
	static const char *const ours[] = { VARIABLE_FABRIC,     VARIABLE_FAULT,
		                            VARIABLE_FAULTS,     VARIABLE_STRICT,
		                            VARIABLE_LOG,        VARIABLE_RUN_STATS,
		                            VARIABLE_REPORT,     VARIABLE_EXPECT_EXIT,
		                            VARIABLE_TIME_SCALE, VARIABLE_REQUIRE_TRAFFIC,
		                            VARIABLE_BASELINE };
	struct environment environment = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(ours); i++)
		unsetenv(ours[i]);

	int error = environment_set(VARIABLE_TIME_SCALE, DEFAULT_TIME_SCALE);

	if (!error)
		error = environment_apply(&environment, options);
	environment_free(&environment);
	return error;
}

int config_read(struct config *config, const struct options *options)
{
	const char *const *given = options->for_explore;

	*config = (struct config){ .options = options,
		                   .command = options->operands,
		                   .is_pedantic = given[EXPLORE_PEDANTIC] };
	if (!*config->command) {
		log_line("no program given: shadownic explore [OPTIONS] -- CMD [ARG]...");
		return EINVAL;
	}
	if (read_time("--timeout", given[EXPLORE_TIMEOUT], &config->timeout_ns) ||
	    read_time("--budget", given[EXPLORE_BUDGET], &config->budget_ns) ||
	    read_jobs(given[EXPLORE_JOBS], &config->jobs) ||
	    read_kinds(options->kinds, &config->kinds))
		return EINVAL;
	reach_warn(*config->command);
	return apply_settings(options);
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

char **config_replay(const struct config *config, const char *rule, bool is_strict, bool checks)
{
	const struct options *options = config->options;
	const char *own[] = {
		"shadownic",
		"run",
		rule ? "--fault" : NULL,
		rule,
		is_strict ? "--strict" : NULL,
		checks ? "--check" : NULL,
		options->plain[PLAIN_TIME_SCALE] ? NULL : "--time-scale=" DEFAULT_TIME_SCALE,
	};
	const char **words = NULL;
	const char *word = "--";
	unsigned count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(own); i++) {
		if (own[i])
			APPEND(words, count, own[i]);
	}
	for (unsigned i = 0; i < options->device_word_count; i++)
		APPEND(words, count, options->device_words[i]);
	for (char **next = config->command; word; word = *next++)
		APPEND(words, count, word);
	APPEND(words, count, word);
	return (char **)words;
}

char *shell_line(char *const *words)
{
	static const char plain[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-+.,:/=@%";
	char *line = NULL;
	size_t length;
	FILE *out = memory_or_exit(open_memstream(&line, &length));

	for (; *words; words++) {
		const char *quote = **words && !(*words)[strspn(*words, plain)] ? "" : "'";

		(void)fputs(quote, out);
		for (const char *letter = *words; *letter; letter++) {
			if (*letter == '\'')
				(void)fputs("'\\'", out);
			(void)fputc(*letter, out);
		}
		(void)fprintf(out, "%s%s", quote, words[1] ? " " : "");
	}
	(void)fclose(out);
	return memory_or_exit(line);
}
