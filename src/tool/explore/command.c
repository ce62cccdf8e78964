/* `shadownic explore` */
#include <errno.h>
#include <fcntl.h>
#include <sys/wait.h>

#include "tool/common/memory.h"
#include "tool/explore/exploration.h"
#include "util/clock.h"

struct output {
	const char *path; /* NULL if it is not wanted */
	void (*write)(json_t *summary, FILE *out);
	FILE *file;
};

static void write_json(json_t *summary, FILE *out)
{
	json_dumpf(summary, out, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
	(void)fputc('\n', out);
}

static int cannot_write(const struct output *output)
{
	log_line("cannot write %.512s: %s", output->path, strerror(errno));
	return EIO;
}

/* Before the runs, so that a bad path costs no time. */
static int output_open(struct output *output)
{
	if (!output->path)
		return 0;

	int fd = open(output->path, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY | O_CLOEXEC, 0666);

	output->file = fd < 0 ? NULL : fdopen(fd, "w");
	return output->file ? 0 : cannot_write(output);
}

/* `summary` is NULL if there is none. */
static int output_close(struct output *output, json_t *summary)
{
	if (!output->file)
		return 0;
	if (summary)
		output->write(summary, output->file);

	bool has_failed = ferror(output->file);

	return fclose(output->file) != 0 || has_failed ? cannot_write(output) : 0;
}

static void explore(struct exploration *exploration)
{
	const struct config *config = &exploration->config;

	exploration->start_ns = clock_now_ns();
	pool_open(&exploration->pool,
	          config->budget_ns ? exploration->start_ns + config->budget_ns : TIME_NEVER);
	if (!baseline_take(exploration)) {
		if (!exploration->clean && !exploration->pool.signal &&
		    !exploration->pool.has_failed)
			exploration->reason =
				json_pack("{ss}", "cause", "the clean run used up the budget");
		return;
	}
	plan_make(&exploration->plan, config, json_object_get(exploration->clean, "processes"),
	          exploration->tries_strict || pool_is_closed(&exploration->pool));
	log_line("exploring %u places in %u runs, with a timeout of %g s",
	         exploration->plan.place_count, exploration->plan.count,
	         (double)config->timeout_ns / 1e9);
	trials_run(exploration);
}

static int exit_status(const struct exploration *exploration)
{
	if (exploration->pool.has_failed)
		return EXIT_OWN_FAILURE;
	if (exploration->reason)
		return EXIT_CANNOT_EXPLORE;
	for_each_item(finding, exploration->findings) {
		if (!flag_of(finding, "known"))
			return EXIT_FINDINGS;
	}
	return exploration->pool.signal ? 128 + exploration->pool.signal : 0;
}

static void exploration_free(struct exploration *exploration)
{
	json_t *documents[] = {
		exploration->clean,         exploration->reason,        exploration->known,
		exploration->findings,      exploration->waiting,       exploration->notes,
		exploration->history.roles, exploration->history.usual, exploration->history.stalls,
	};

	for (size_t i = 0; i < ARRAY_SIZE(documents); i++)
		json_decref(documents[i]);
	free(exploration->plan.trials);
	free(exploration->pool.jobs);
}

int command_explore(const struct options *options)
{
	const char *const *given = options->for_explore;
	struct output json = { .path = given[EXPLORE_JSON], .write = write_json };
	struct output junit = { .path = given[EXPLORE_JUNIT], .write = summary_write_junit };
	int status = EXIT_OWN_FAILURE;
	json_t *summary = NULL;

	json_prepare();

	struct exploration exploration = {
		.history = { .roles = json_array(),
		             .usual = json_object(),
		             .stalls = json_object() },
		.known = json_object(),
		.findings = json_array(),
		.waiting = json_array(),
		.notes = json_array(),
	};

	if (config_read(&exploration.config, options) == 0 &&
	    (!given[EXPLORE_KNOWN] || known_read(given[EXPLORE_KNOWN], exploration.known) == 0) &&
	    output_open(&json) == 0 && output_open(&junit) == 0) {
		explore(&exploration);
		summary = summary_of(&exploration);
		status = exit_status(&exploration);
	}
	if (output_close(&json, summary))
		status = EXIT_OWN_FAILURE;
	if (output_close(&junit, summary))
		status = EXIT_OWN_FAILURE;
	if (summary)
		summary_print(summary, stdout);
	json_decref(summary);
	exploration_free(&exploration);
	return status;
}
