/*
 * `shadownic run`: executes the program, or supervises it if there are checks to make afterwards.
 *
 * The run stats are a shared folder in which the program's processes count their rules' firings and
 * link their stats files. A snapshot is a copy of all that at one moment.
 */
#include "tool/cli/run.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "diag/misuse.h"
#include "os/log.h"
#include "tool/cli/checker.h"
#include "tool/cli/cleanup.h"
#include "tool/cli/report.h"
#include "tool/cli/standby.h"
#include "tool/common/command.h"
#include "tool/common/exit_checks.h"
#include "tool/common/memory.h"
#include "tool/common/reach.h"

enum {
	USE_CHILD_STATUS = -1, /* in place of an exit status: end as the program did */
	DEATH_POLL_MS = 20,
	DEATH_POLLS = 10,
};

struct run {
	char **command;
	struct environment environment;
	struct exit_checks exit_checks;
	struct report report;
	struct run_stats run_stats;
	struct child_outcome outcome;
	struct cleanup cleanup;
	pid_t standby;       /* a process that writes the report if we are killed, or 0 */
	bool prints_misuses; /* this run prints what --check finds */
	struct guest_runner guest_runner;
	struct verdict *verdict; /* shared with the child; NULL unless that runs a guest */
};

static bool wants_stats_files(const struct run *run)
{
	return run->report.file || run->exit_checks.needs_traffic || run->prints_misuses;
}

static bool has_work_afterwards(const struct run *run)
{
	for (unsigned i = 0; i < run->environment.faults.count; i++) {
		if (must_check_rule_fires(&run->environment, i))
			return true;
	}
	return wants_stats_files(run) || cleanup_is_needed(&run->environment.settings) ||
	       run->exit_checks.exit_status != EXPECT_NOTHING;
}

/* A failure of the guest's kernel meets --expect-exit only if that names its exact status. */
static bool may_meet_expectation(const struct verdict *verdict, int wanted)
{
	return !verdict->finding_count || verdict_status(verdict) == wanted;
}

static int decide_status(const struct run *run, const struct snapshot *snapshot)
{
	const struct child_outcome *outcome = &run->outcome;
	int wanted = run->exit_checks.exit_status;

	/* A guest that could not be run has said why, and its rules had no chance to fire. */
	if (run->verdict && !run->verdict->finding_count && !run->verdict->has_command_ended)
		return USE_CHILD_STATUS;

	bool has_fired = passes_rule_check(snapshot, false);
	bool is_complete = passes_traffic_check(snapshot, &run->exit_checks) && has_fired;

	/*
	 * A program that did not start, or that a signal to us has ended, is not the failure that
	 * --expect-exit asks for.
	 */
	if (!outcome->has_started || (outcome->was_interrupted && wanted == EXPECT_NONZERO))
		return USE_CHILD_STATUS;
	if (run->verdict && !may_meet_expectation(run->verdict, wanted))
		return USE_CHILD_STATUS;
	if (wanted != EXPECT_NOTHING)
		return passes_exit_check(outcome, &run->exit_checks) && is_complete
		               ? 0
		               : EXIT_OWN_FAILURE;
	if (outcome->wait_status != 0)
		return USE_CHILD_STATUS;
	return is_complete ? 0 : EXIT_OWN_FAILURE;
}

static bool has_live_process(const struct snapshot *snapshot)
{
	for (unsigned i = 0; i < snapshot->process_count; i++)
		if (snapshot->processes[i].is_alive)
			return true;
	return false;
}

/* Whether daemons are left whose stats or firings `verify` may still need. */
static bool leaves_daemons(const struct run *run, const struct snapshot *snapshot)
{
	bool verify_may_need_stats = has_live_process(snapshot);

	for (unsigned i = 0; i < snapshot->rule_count; i++)
		verify_may_need_stats |= snapshot->rules[i].firings == 0;
	return run->outcome.left_processes_running && verify_may_need_stats;
}

static struct snapshot take_snapshot(const struct run *run)
{
	struct snapshot snapshot = { 0 };

	snapshot_add_rules(&snapshot, &run->run_stats);
	snapshot_add_host_faults(&snapshot, run->environment.fabric_folder);
	if (wants_stats_files(run) || run->outcome.left_processes_running)
		snapshot_add_kept_processes(&snapshot, &run->run_stats);
	return snapshot;
}

static int write_report(struct run *run, const struct snapshot *snapshot, bool has_passed)
{
	struct report_facts facts = {
		.settings = &run->environment.settings,
		.snapshot = snapshot,
		.command = run->command,
		.outcome = &run->outcome,
		.verdict = run->verdict,
		.has_passed = has_passed,
	};

	return report_close(&run->report, &facts);
}

/*
 * Runs in the standby process if `run` is killed. The program dies a moment later, so wait briefly
 * for that. Its daemons may live on.
 */
static void report_after_kill(void *context)
{
	struct run *run = context;
	struct snapshot snapshot = take_snapshot(run);

	for (int i = 0; i < DEATH_POLLS && has_live_process(&snapshot); i++) {
		(void)poll(NULL, 0, DEATH_POLL_MS);
		snapshot_free(&snapshot);
		snapshot = take_snapshot(run);
	}
	run->outcome.wait_status = W_EXITCODE(0, SIGKILL);
	write_report(run, &snapshot, false);
	snapshot_free(&snapshot);
}

static int check_and_report(struct run *run)
{
	run_stats_log_missed_firings(&run->run_stats);

	struct snapshot snapshot = take_snapshot(run);
	int status = decide_status(run, &snapshot);

	if (write_report(run, &snapshot, status == 0) && status == 0)
		status = EXIT_OWN_FAILURE;
	if (leaves_daemons(run, &snapshot)) {
		run->run_stats.tally->flags |= RUN_STATS_LEFT_PROCESSES;
		run_stats_close(&run->run_stats);
	} else {
		run_stats_remove(&run->run_stats);
	}
	stats_files_reclaim(run->environment.fabric_folder);
	snapshot_free(&snapshot);
	return status;
}

static int call_guest_runner(void *context)
{
	struct run *run = context;

	return run->guest_runner.run(run->guest_runner.context, &run->environment, run->verdict);
}

static int run_child(struct run *run)
{
	struct child_program program = { run->command, run->verdict ? call_guest_runner : NULL,
		                         run };
	struct checker *checker = run->prints_misuses ? checker_create(&run->run_stats) : NULL;
	struct periodic_task periodic_task = { checker ? checker_print_new : NULL, checker };
	int error = child_supervise(program, periodic_task, &run->outcome);

	standby_dismiss(run->standby);
	/* The standby process does not count as a process that outlives the program. */
	run->outcome.left_processes_running &=
		waitid(P_ALL, 0, &(siginfo_t){ 0 }, WEXITED | WNOHANG | WNOWAIT) == 0;
	if (checker)
		checker_finish(checker);
	return error;
}

static int supervise(struct run *run)
{
	int error = run_stats_create_for_run(&run->run_stats, run->environment.fabric_folder,
	                                     wants_stats_files(run) ? RUN_STATS_MANY_PROCESSES
	                                                            : RUN_STATS_FEW_PROCESSES);

	if (error)
		goto close_report;
	if (environment_add_run_stats(&run->environment, &run->run_stats))
		goto remove_run_stats;
	log_to_file(getenv_nonempty(VARIABLE_LOG));
	environment_print_seed(&run->environment);
	if (run->report.file && (run->standby = standby_start(report_after_kill, run)) < 0)
		goto remove_run_stats;
	if (cleanup_is_needed(&run->environment.settings) &&
	    cleanup_start(&run->cleanup, &run->environment))
		goto remove_run_stats;
	if (run_child(run))
		goto remove_run_stats;
	cleanup_finish(&run->cleanup);
	return check_and_report(run);

remove_run_stats:
	standby_dismiss(run->standby);
	run_stats_remove(&run->run_stats);
close_report:
	report_close(&run->report, NULL);
	return EXIT_OWN_FAILURE;
}

static int prepare(struct run *run, const struct options *options)
{
	int error = exit_checks_read(&run->exit_checks, options);

	if (!error)
		error = environment_apply(&run->environment, options);
	if (!error)
		error = report_open(&run->report, getenv_nonempty(VARIABLE_REPORT));
	/* If an enclosing run has --check, that run prints the misuses. */
	run->prints_misuses = run->environment.settings.check_is_on && !misuse_is_printed_by_run();
	/* These apply to this run alone, so a nested run must not inherit them. */
	unsetenv(VARIABLE_REPORT);
	unsetenv(VARIABLE_EXPECT_EXIT);
	unsetenv(VARIABLE_REQUIRE_TRAFFIC);
	return error;
}

static int finish(struct run *run, int status)
{
	environment_free(&run->environment);
	free(run->outcome.exits);
	return status == USE_CHILD_STATUS ? child_propagate_exit(run->outcome.wait_status) : status;
}

int run_guest(const struct options *options, struct guest_runner runner)
{
	struct run run = { .command = options->operands, .guest_runner = runner };
	void *shared = mmap(NULL, sizeof(*run.verdict), PROT_READ | PROT_WRITE,
	                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	run.verdict = memory_or_exit(shared == MAP_FAILED ? NULL : shared);

	int status = prepare(&run, options) ? EXIT_OWN_FAILURE : supervise(&run);

	munmap(shared, sizeof(*run.verdict));
	return finish(&run, status);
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
		warn_if_not_preloadable(*run.command);
		status = has_work_afterwards(&run) ? supervise(&run) : child_exec(run.command);
	}
	return finish(&run, status);
}
