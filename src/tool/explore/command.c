/*
 * `shadownic explore`: runs the command with no fault, plans a trial for each fault at each call
 * site, runs the trials, and writes the results.
 */
#include <errno.h>
#include <fcntl.h>

#include "tool/common/json.h"
#include "tool/common/memory.h"
#include "tool/explore/report/summary.h"
#include "util/clock.h"

enum {
	EXIT_FINDINGS = 1,
	EXIT_CANNOT_EXPLORE = 2,
};

struct result_file {
	const char *path; /* NULL if it is not wanted */
	void (*write)(const struct summary *summary, FILE *out);
	FILE *file;
};

static int cannot_write(const struct result_file *result)
{
	log_line("cannot write %.512s: %s", result->path, strerror(errno));
	return EIO;
}

/* Opens the file before the runs, so that a bad path is reported at once. */
static int result_open(struct result_file *result)
{
	if (!result->path)
		return 0;

	int fd = open(result->path, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY | O_CLOEXEC, 0666);

	result->file = fd < 0 ? NULL : fdopen(fd, "w");
	return result->file ? 0 : cannot_write(result);
}

/* `summary` is NULL if there is none. */
static int result_close(struct result_file *result, const struct summary *summary)
{
	if (!result->file)
		return 0;
	if (summary)
		result->write(summary, result->file);

	bool has_failed = ferror(result->file);

	return fclose(result->file) != 0 || has_failed ? cannot_write(result) : 0;
}

static void explore(struct exploration *exploration)
{
	const struct config *config = &exploration->config;
	struct pool *pool = &exploration->pool;

	exploration->start_ns = clock_now_ns();
	pool_open(pool, config->budget_ns ? exploration->start_ns + config->budget_ns : TIME_NEVER);
	if (!baseline_run(exploration))
		return;
	state_load(exploration);
	plan_make(&exploration->plan, config, exploration->clean, exploration->strict_trials);
	state_apply(exploration, 0);
	log_line("exploring %u places in %u runs, with a timeout of %g s",
	         exploration->plan.point_count, exploration->plan.count,
	         (double)config->timeout_ns / 1e9);
	trials_run(exploration);
	pool->has_failed |= state_save(exploration) != 0;
}

static int exit_status(const struct summary *summary)
{
	const struct pool *pool = &summary->exploration->pool;

	if (pool->has_failed)
		return EXIT_OWN_FAILURE;
	if (summary->error)
		return EXIT_CANNOT_EXPLORE;
	if (summary->new_findings)
		return EXIT_FINDINGS;
	return pool->signal ? 128 + pool->signal : 0;
}

static int read_inputs(struct exploration *exploration, const struct options *options)
{
	const char *known = options->for_explore[EXPLORE_KNOWN];
	int error = config_read(&exploration->config, options);

	exploration->state.path = options->for_explore[EXPLORE_STATE];
	if (!error && known)
		error = known_read(known, &exploration->known);
	if (!error && exploration->state.path)
		error = state_check_path(exploration->state.path);
	return error;
}

int command_explore(const struct options *options)
{
	const char *const *given = options->for_explore;
	struct result_file results[] = {
		{ .path = given[EXPLORE_JSON], .write = summary_write_json },
		{ .path = given[EXPLORE_JUNIT], .write = summary_write_junit },
		{ .path = given[EXPLORE_HTML], .write = summary_write_html },
	};
	struct exploration exploration = { 0 };
	const struct summary *summary = NULL;
	int status = EXIT_OWN_FAILURE;

	json_prepare();

	int error = read_inputs(&exploration, options);

	for (size_t i = 0; !error && i < ARRAY_SIZE(results); i++)
		error = result_open(&results[i]);
	if (!error && inheritance_keep_input(&exploration.config.inheritance) == 0) {
		explore(&exploration);
		summary = summary_of(&exploration);
		status = exit_status(summary);
	}
	for (size_t i = 0; i < ARRAY_SIZE(results); i++) {
		if (result_close(&results[i], summary))
			status = EXIT_OWN_FAILURE;
	}
	if (summary)
		summary_print(summary, stdout);
	config_free(&exploration.config);
	free(exploration.pool.jobs);
	return status;
}
