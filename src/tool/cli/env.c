/*
 * `shadownic env`: prints the variables that make programs use shadownic, and starts a job.
 *
 * A job is the programs that `shadownic verify` later checks together. Its run stats are a shared
 * folder that lists the fault rules and counts their firings. Each `shadownic run` has one too.
 */
#include <stdio.h>
#include <stdlib.h>

#include "config/settings.h"
#include "os/log.h"
#include "tool/common/command.h"
#include "tool/common/environment.h"
#include "tool/common/exit_checks.h"
#include "util/base.h"

/* `env` prints these, and then verbatim_option_variables[]. */
static const char *const variables[] = {
	"LD_PRELOAD",     "ASAN_OPTIONS",       VARIABLE_DEVICE_COUNT, VARIABLE_NAMED_DEVICES,
	VARIABLE_PROFILE, VARIABLE_FAULT_RULES, VARIABLE_FAULT_FILES,  VARIABLE_RUN_STATS,
};

static void print_for_shell(const char *name, const char *value)
{
	printf("export %s='", name);
	for (; *value; value++) {
		if (*value == '\'')
			printf("'\\''");
		else
			putchar(*value);
	}
	printf("'\n");
}

static void print_variables(const char *const *names, size_t count, enum output_format format)
{
	for (size_t i = 0; i < count; i++) {
		const char *value = getenv(names[i]);

		if (value && format == FORMAT_SHELL)
			print_for_shell(names[i], value);
		else if (value)
			printf("%s=%s\n", names[i], value);
	}
}

/*
 * Creates the job's run stats now, so that `verify` knows the rules even if no program loads them.
 */
static int begin_job(struct environment *environment)
{
	struct run_stats job;
	int error = run_stats_begin_job(&job, environment->fabric_folder);

	if (error)
		return error;
	environment_print_seed(environment);
	/*
	 * `enclosing_runs` may still map the files of an older job that has just been replaced, so
	 * reopen it.
	 */
	run_stats_set_close(&environment->enclosing_runs);
	run_stats_set_open(&environment->enclosing_runs);
	error = environment_add_run_stats(environment, &job);
	run_stats_close(&job);
	return error;
}

int command_env(const struct options *options)
{
	struct environment environment = { 0 };

	if (*options->operands) {
		log_line("env takes only options, not '%s'; 'shadownic run' runs a program",
		         *options->operands);
		return EXIT_OWN_FAILURE;
	}

	/*
	 * This only validates the options. `run` and `verify` read their values from the variables.
	 */
	int error = exit_checks_read(&(struct exit_checks){ 0 }, options);

	if (!error)
		error = environment_apply(&environment, options);
	if (!error)
		error = begin_job(&environment);
	environment_free(&environment);
	if (error)
		return EXIT_OWN_FAILURE;
	print_variables(variables, ARRAY_SIZE(variables), options->format);
	print_variables(verbatim_option_variables, VERBATIM_COUNT, options->format);
	return 0;
}
