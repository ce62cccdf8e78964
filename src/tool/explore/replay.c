/* Builds the command line that repeats one run, quoted so that a user can paste it into a shell. */
#include "tool/explore/replay.h"

#include <jansson.h>
#include <stdio.h>

#include "tool/common/memory.h"
#include "tool/explore/arena.h"
#include "tool/explore/guest/command.h"
#include "util/base.h"

struct words {
	const char **at;
	unsigned count;
};

static bool is_utf8(const char *word)
{
	json_t *string = json_string(word);

	json_decref(string);
	return string != NULL;
}

static void write_word(FILE *out, const char *word)
{
	static const char plain[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-+.,:/=@%";
	const char *quote = *word && !word[strspn(word, plain)] ? "" : "'";
	bool escapes_bytes = !is_utf8(word);

	(void)fputs(quote, out);
	for (; *word; word++) {
		if (*word == '\'')
			(void)fputs("'\\''", out);
		else if (escapes_bytes && (uint8_t)*word >= 0x80)
			(void)fprintf(out, "'\"$(printf '\\%o')\"'", (uint8_t)*word);
		else
			(void)fputc(*word, out);
	}
	(void)fputs(quote, out);
}

const char *shell_line(const char *const *words)
{
	char *line = NULL;
	size_t length;
	FILE *out = memory_or_exit(open_memstream(&line, &length));

	for (; *words; words++) {
		write_word(out, *words);
		(void)fputs(words[1] ? " " : "", out);
	}
	(void)fclose(out);

	const char *copy = arena_text(memory_or_exit(line));

	free(line);
	return copy;
}

static void add(struct words *words, const char *word)
{
	ARENA_APPEND(words->at, words->count, word);
}

static void add_option(struct words *words, const char *name, const char *value)
{
	if (!value)
		return;
	add(words, name);
	add(words, value);
}

static void add_run(struct words *words, const struct config *config, const struct replay *replay)
{
	add(words, "run");
	for (char *rest = arena_text(replay->rules); rest;)
		add_option(words, "--fault", strsep(&rest, ";"));
	if (replay->is_strict)
		add(words, "--strict");
	if (replay->checks)
		add(words, "--check");
	if (!config->options->verbatim[VERBATIM_TIME_SCALE])
		add(words, "--time-scale=" DEFAULT_TIME_SCALE);
}

/* Only explore can start the servers. */
static void add_explore(struct words *words, const struct options *options, const char *rules)
{
	add(words, "explore");
	add_option(words, "--replay", rules ? rules : "none");
	for (unsigned i = 0; i < options->server_count; i++)
		add_option(words, "--server", options->servers[i]);
	add_option(words, "--timeout", options->for_explore[EXPLORE_TIMEOUT]);
	add_option(words, "--wrong-exit", options->for_explore[EXPLORE_WRONG_EXIT]);
	add_option(words, "--wrong-output", options->for_explore[EXPLORE_WRONG_OUTPUT]);
	add_option(words, "--judge", options->judged);
	if (options->for_explore[EXPLORE_PEDANTIC])
		add(words, "--pedantic");
	if (options->for_explore[EXPLORE_MUST_RECOVER])
		add(words, "--must-recover");
}

const char *replay_line(const struct config *config, const struct replay *replay)
{
	const struct options *options = config->options;
	struct words words = { 0 };

	if (config->guest)
		return shell_line(guest_command(config, NULL, replay->rules));
	add(&words, "shadownic");
	if (options->server_count)
		add_explore(&words, options, replay->rules);
	else
		add_run(&words, config, replay);
	if (replay->seed)
		add_option(&words, "--seed", arena_format("%u", replay->seed));
	if (replay->has_second_device)
		add_option(&words, "--devices", "2");
	for (unsigned i = 0; i < options->device_argument_count; i++)
		add(&words, options->device_arguments[i]);
	add(&words, "--");
	for (char **word = config->command; *word; word++)
		add(&words, *word);
	add(&words, NULL);
	return shell_line(words.at);
}
