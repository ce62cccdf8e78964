/* `shadownic run` */
#include <stdlib.h>

#include "cli/checker.h"
#include "cli/command.h"
#include "cli/environment.h"
#include "cli/executor.h"
#include "cli/reach.h"
#include "cli/report.h"
#include "cli/verdict.h"
#include "util/log.h"
#include "util/misuse.h"

enum {
	AS_THE_CHILD = -1 /* in place of an exit status */
};

struct run {
	char **command;
	struct environment environment;
	struct demands demands;
	struct report report;
	struct record record;
	struct child_outcome outcome;
	struct executor executor;
	bool is_checker;
};

static bool wants_accounts(const struct run *run)
{
	return run->report.file || run->demands.needs_traffic || run->is_checker;
}

static bool has_work_afterwards(const struct run *run)
{
	for (unsigned i = 0; i < run->environment.faults.count; i++) {
		if (environment_owes(&run->environment, i))
			return true;
	}
	return wants_accounts(run) || executor_is_needed(&run->environment.settings) ||
	       run->demands.exit_status != EXPECT_NOTHING;
}

static int judge(const struct run *run, const struct survey *survey)
{
	const struct child_outcome *outcome = &run->outcome;
	int wanted = run->demands.exit_status;
	bool has_fired = verdict_on_rules(survey, false);
	bool is_complete = verdict_on_traffic(survey, &run->demands) && has_fired;

	/* Neither a mistyped name nor a timeout from outside is the failure that was expected. */
	if (!outcome->has_started || (outcome->was_interrupted && wanted == EXPECT_NONZERO))
		return AS_THE_CHILD;
	if (wanted != EXPECT_NOTHING)
		return verdict_on_exit(outcome, &run->demands) && is_complete ? 0
		                                                              : EXIT_OWN_FAILURE;
	if (outcome->wait_status != 0)
		return AS_THE_CHILD;
	return is_complete ? 0 : EXIT_OWN_FAILURE;
}

/* Whether processes are left that `verify` may yet have something to say about. */
static bool leaves_daemons(const struct run *run, const struct survey *survey)
{
	bool is_open = false;

	for (unsigned i = 0; i < survey->rule_count; i++)
		is_open |= survey->rules[i].firings == 0;
	for (unsigned i = 0; i < survey->process_count; i++)
		is_open |= survey->processes[i].is_alive;
	return run->outcome.is_outlived && is_open;
}

static int conclude(struct run *run)
{
	struct survey survey = { 0 };

	survey_add_rules(&survey, &run->record);
	survey_add_host_faults(&survey, run->environment.fabric_folder);
	if (wants_accounts(run) || run->outcome.is_outlived)
		survey_add_kept_processes(&survey, &run->record);

	int status = judge(run, &survey);
	struct report_facts facts = {
		.settings = &run->environment.settings,
		.survey = &survey,
		.command = run->command,
		.outcome = &run->outcome,
		.has_passed = status == 0,
	};

	if (report_close(&run->report, &facts) && status == 0)
		status = EXIT_OWN_FAILURE;
	if (leaves_daemons(run, &survey)) {
		run->record.tally->marks |= RECORD_OUTLIVED;
		record_close(&run->record);
	} else {
		record_remove(&run->record);
	}
	account_files_reclaim(run->environment.fabric_folder);
	survey_free(&survey);
	return status;
}

static int run_child(struct run *run)
{
	struct checker *checker = run->is_checker ? checker_create(&run->record) : NULL;
	struct chore chore = { checker ? checker_look : NULL, checker };
	int error = child_supervise(run->command, chore, &run->outcome);

	if (checker)
		checker_finish(checker);
	return error;
}

static int supervise(struct run *run)
{
	int error = record_create_for_run(&run->record, run->environment.fabric_folder,
	                                  wants_accounts(run) ? RECORD_MANY_PROCESSES
	                                                      : RECORD_FEW_PROCESSES);

	if (error)
		goto close_report;
	if (environment_add_record(&run->environment, &run->record))
		goto remove_record;
	log_to_file(settings_variable(VARIABLE_LOG));
	environment_print_seed(&run->environment);
	if (executor_is_needed(&run->environment.settings) &&
	    executor_start(&run->executor, &run->environment))
		goto remove_record;
	if (run_child(run))
		goto remove_record;
	executor_finish(&run->executor);
	return conclude(run);

remove_record:
	record_remove(&run->record);
close_report:
	report_close(&run->report, NULL);
	return EXIT_OWN_FAILURE;
}

static int prepare(struct run *run, const struct options *options)
{
	int error = demands_read(&run->demands, options);

	if (!error)
		error = environment_apply(&run->environment, options);
	if (!error)
		error = report_open(&run->report, settings_variable(VARIABLE_REPORT));
	/* A run inside one that checks leaves the printing to that. */
	run->is_checker = run->environment.settings.checks && !misuse_has_checker();
	/* These are about this run's program, and not that of a run inside it. */
	unsetenv(VARIABLE_REPORT);
	unsetenv(VARIABLE_EXPECT_EXIT);
	unsetenv(VARIABLE_REQUIRE_TRAFFIC);
	return error;
}

int command_run(const struct options *options)
{
	struct run run = { .command = options->operands };
	int status;

	if (!*run.command) {
		log_line("no program given: shadownic run [OPTIONS] -- CMD [ARG]...");
		return EXIT_OWN_FAILURE;
	}
	if (prepare(&run, options)) {
		status = EXIT_OWN_FAILURE;
	} else {
		reach_warn(*run.command);
		status = has_work_afterwards(&run) ? supervise(&run) : child_exec(run.command);
	}
	environment_free(&run.environment);
	free(run.outcome.endings);
	return status == AS_THE_CHILD ? child_end_alike(run.outcome.wait_status) : status;
}
