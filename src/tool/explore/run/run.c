/*
 * One run of the command, in phases: start the servers, run the test, heal the faults, run the test
 * again to see whether the servers still work (the retest), stop the servers, and clear up.
 *
 * The order says what to run, and the outcome receives the result. The watch follows the processes,
 * and has a clock that stops while they wait for a CPU.
 */
#include "tool/explore/run/run.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "os/log.h"
#include "tool/common/child.h"
#include "tool/common/environment.h"
#include "tool/explore/judge/judges.h"
#include "tool/explore/run/call_logs.h"
#include "tool/explore/run/listeners.h"
#include "tool/explore/run/watch.h"
#include "tool/explore/timeline/timeline.h"

/* After the first clean run's test has ended, what is still alive this much later is a daemon. */
#define DAEMON_GRACE_NS NS_PER_S
/* A server that has opened no further listener for this long has opened them all. */
#define LISTENERS_SETTLED_NS (300 * NS_PER_MS)
#define SERVER_STOP_NS (5 * NS_PER_S)
/* After SIGTERM: for a process that is stuck, and for all the rest, such as a script's trap. */
#define STUCK_GRACE_NS (200 * NS_PER_MS)
#define GRACE_NS (2 * NS_PER_S)

struct run {
	struct watch watch;
	int error;                 /* of starting a process */
	unsigned listeners_before; /* the count before the last server was started */
	unsigned listeners;
	uint64_t listeners_changed_ns;
	uint64_t settling_ns; /* spent waiting for more listeners, which later runs need not do */
};

static struct run *run_of(struct watch *watch)
{
	return container_of(watch, struct run, watch);
}

static pid_t start_process(struct run *run, char **command, bool is_test)
{
	struct run_state *run_state = &run->watch.run_state;
	pid_t pid = tracer_fork(&run_state->tracer);

	if (pid < 0)
		run->error = errno;
	if (pid != 0)
		return pid;
	if (run_state->outcome->retest != RETEST_NOT_RUN)
		unsetenv(VARIABLE_FAULT_RULES);
	inheritance_apply(&run_state->order->config->inheritance, is_test,
	                  run->watch.output.write_end);
	_exit(child_exec(command));
}

static void signal_all(struct run_state *run_state, int number)
{
	static pid_t pids[MAX_PROCESSES];

	for (unsigned i = tracer_list_processes(&run_state->tracer, pids); i-- > 0;)
		kill(pids[i], number);
}

/* Of the last server. One that exits with 0 may have left a daemon, and has then not failed. */
static bool has_server_failed(struct run_state *run_state)
{
	const struct traced_process *server =
		tracer_process(&run_state->tracer, run_state->servers[run_state->server_count - 1]);

	return server->has_ended && (server->wait_status || !tracer_has_descendants());
}

/*
 * A server has started once it has as many listeners as in the clean run. With no such count, or if
 * it stays short of that, it has started once it has opened no further one for a while.
 */
static bool has_server_started(struct watch *watch)
{
	struct run *run = run_of(watch);
	struct run_state *run_state = &watch->run_state;
	const unsigned *clean_counts = run_state->order->history->listener_counts;
	unsigned count = listeners_count(run_state);

	if (count != run->listeners)
		run->listeners_changed_ns = watch->now_ns;
	run->listeners = count;
	if (count <= run->listeners_before)
		return has_server_failed(run_state);
	return (clean_counts && count >= clean_counts[run_state->server_count - 1]) ||
	       watch->now_ns - run->listeners_changed_ns >
	               min_u64(clean_counts ? TIME_NEVER : LISTENERS_SETTLED_NS,
	                       run_state->order->timeout_ns / 2);
}

/* One after another, since each may need those before it. */
static bool start_servers(struct run *run)
{
	struct run_state *run_state = &run->watch.run_state;
	const struct options *options = run_state->order->config->options;
	struct outcome *outcome = run_state->outcome;

	outcome->listener_counts = arena_allocate(options->server_count * sizeof(unsigned));
	for (unsigned i = 0; i < options->server_count; i++) {
		char *command[] = { "/bin/sh", "-c", (char *)options->servers[i], NULL };
		pid_t pid = start_process(run, command, false);

		if (pid < 0)
			return false;
		ARENA_APPEND(run_state->servers, run_state->server_count, pid);
		run->listeners_before = run->listeners;

		bool has_started = watch_until(&run->watch, has_server_started);

		if (!has_started || run->listeners <= run->listeners_before) {
			outcome->server_failure = arena_format(
				"the server '%s' %s on rdma_cm or TCP", options->servers[i],
				has_started ? "ends before it listens" : "does not listen");
			return false;
		}
		outcome->listener_counts[i] = run->listeners;
		run->settling_ns += run->watch.now_ns - run->listeners_changed_ns;
	}
	return true;
}

static bool has_test_ended(struct watch *watch)
{
	const struct run_state *run_state = &watch->run_state;

	if (!watch->ended_ns || watch->deferred_ns)
		return false;
	if (run_state->order->purpose == RUN_CLEAN &&
	    watch->now_ns >
	            watch->ended_ns + min_u64(DAEMON_GRACE_NS, run_state->order->timeout_ns / 2))
		return true;
	for_each_process(process, run_state) {
		if (process->is_alive && !daemon_should_be_running(process))
			return false;
	}
	return true;
}

/* Returns false if it is stuck. */
static bool run_test(struct run *run, bool *has_status, int *wait_status)
{
	struct watch *watch = &run->watch;
	struct run_state *run_state = &watch->run_state;

	if (!run_state->test_start_ns)
		run_state->test_start_ns = clock_now_ns();
	watch->ended_ns = 0;
	watch->test = start_process(run, run_state->order->config->command, true);

	bool has_ended = watch->test > 0 && watch_until(watch, has_test_ended);
	const struct traced_process *test = tracer_process(&run_state->tracer, watch->test);

	*has_status = test->has_ended;
	*wait_status = test->wait_status;
	return has_ended;
}

static bool has_live_process(const struct run_state *run_state)
{
	for_each_process(process, run_state) {
		if (process->is_alive)
			return true;
	}
	return false;
}

static bool is_healed(struct watch *watch)
{
	return watch->healer < 0 ||
	       tracer_process(&watch->run_state.tracer, watch->healer)->has_ended;
}

static bool has_any_server_ended(struct run_state *run_state)
{
	for (unsigned i = 0; i < run_state->server_count; i++) {
		if (tracer_process(&run_state->tracer, run_state->servers[i])->wait_status)
			return true;
	}
	for_each_process(process, run_state) {
		if (process->is_server && process->role && process->role->is_daemon &&
		    !process->is_alive)
			return true;
	}
	return false;
}

/* There is no retest if the fault reached no server, since none could be to blame. */
static bool is_retest_due(struct run_state *run_state)
{
	bool was_reached = false;

	if (run_state->order->purpose == RUN_CLEAN || !run_state->order->history->serves_again)
		return run_state->order->always_retests;
	for_each_process(process, run_state)
		was_reached |= process->is_server &&
		               (process->last_notified_ns || process->call_log.first_fired_ns);
	return was_reached && !has_any_server_ended(run_state);
}

/* Returns false if the run is stuck. */
static bool retest(struct run *run)
{
	struct watch *watch = &run->watch;
	struct outcome *outcome = watch->run_state.outcome;
	bool has_status;
	int wait_status;

	if (watch->fired_ns && !watch->run_state.healed_ns)
		watch_heal(watch);
	if ((watch->healer && !watch_until(watch, is_healed)) ||
	    !watch_until(watch, watch_daemons_are_idle))
		return false;
	if (!is_retest_due(&watch->run_state))
		return true;
	outcome->retest = RETEST_FAILED;
	if (!run_test(run, &has_status, &wait_status))
		return false;
	if (wait_status == 0)
		outcome->retest = RETEST_PASSED;
	/* A server that is stopped before it has dropped the last client would seem to leak. */
	if (!watch_until(watch, watch_daemons_are_idle))
		return false;
	if (wait_status != 0 && has_any_server_ended(&watch->run_state))
		outcome->retest = RETEST_SERVER_ENDED;
	return true;
}

static bool have_servers_stopped(struct watch *watch)
{
	struct run_state *run_state = &watch->run_state;

	run_state->outcome->ignores_stop =
		run_state->order->purpose == RUN_CLEAN &&
		watch->now_ns - watch->phase_ns >
			min_u64(SERVER_STOP_NS, run_state->order->timeout_ns / 2);
	return !has_live_process(run_state) || run_state->outcome->ignores_stop;
}

static void stop_servers(struct watch *watch)
{
	struct run_state *run_state = &watch->run_state;

	if (!run_state->server_count || run_state->order->history->ignores_stop)
		return;
	run_state->is_stopping_servers = true;
	signal_all(run_state, SIGTERM);
	watch_tick(watch);
	watch_until(watch, have_servers_stopped);
}

static void go_through_phases(struct run *run)
{
	struct watch *watch = &run->watch;
	struct run_state *run_state = &watch->run_state;
	struct outcome *outcome = run_state->outcome;
	bool has_ended =
		start_servers(run) && run_test(run, &outcome->has_status, &outcome->wait_status);

	outcome->duration_ns =
		(watch->ended_ns ? watch->ended_ns : watch->now_ns) - run->settling_ns;
	if (!has_ended || (has_live_process(run_state) && !is_retest_due(run_state) &&
	                   !watch_until(watch, watch_daemons_are_idle)))
		return;
	if (is_retest_due(run_state) && !retest(run))
		return;
	stop_servers(watch);
}

static void fill_in_outcome(struct watch *watch)
{
	struct run_state *run_state = &watch->run_state;
	struct outcome *outcome = run_state->outcome;

	output_finish(&watch->output);
	outcome->output = arena_text(watch->output.text);
	outcome->wrong_line = watch->output.matched_line;
	outcome->total_ns = watch->now_ns;
	outcome->is_traced = run_state->tracer.is_tracing;
	outcome->has_fired_any = run_state->first_fired_ns;
	outcome->has_fired_all = true;
	for (unsigned i = 0; i < run_state->rules.count; i++)
		outcome->has_fired_all &=
			run_state->rules.rules[i].optional ||
			run_stats_add_rule(&run_state->run_stats, run_state->rules.rules[i].text,
		                           ORIGIN_SETTINGS)
					->firings > 0;
	judge_ended_run(run_state);
	for (unsigned i = 0; run_state->order->records_timelines && i < outcome->observations.count;
	     i++) {
		struct observation *observation = outcome->observations.at[i];

		if (observation->is_suspected)
			observation->timeline = timeline_of(run_state, observation);
	}
	call_logs_report(run_state, outcome);
	for (const char *path; (path = symbols_opened_module(outcome->module_count));)
		ARENA_APPEND(outcome->modules, outcome->module_count, arena_text(path));
}

/* Asks first, so that a script can remove its lock files. A stuck process would hold that up. */
static void end_processes(struct watch *watch)
{
	struct run_state *run_state = &watch->run_state;
	bool are_stuck = run_state->outcome->is_stuck || run_state->order->history->ignores_stop;

	watch->is_ending = true;
	if (!tracer_has_descendants())
		return;
	if (!run_state->is_stopping_servers)
		signal_all(run_state, SIGTERM);
	signal_all(run_state, SIGCONT);
	watch_tick(watch);
	for (uint64_t start_ns = watch->now_ns;
	     tracer_has_descendants() && watch->now_ns - start_ns < GRACE_NS; watch_tick(watch)) {
		for_each_process(process, run_state) {
			if (are_stuck && process->is_alive &&
			    watch->now_ns - start_ns > STUCK_GRACE_NS)
				kill(process->call_log.pid, SIGKILL);
		}
		watch_serve(watch);
	}
	tracer_kill_all(&run_state->tracer);
}

static int set_rules(struct run_state *run_state)
{
	const char *rules = run_state->order->rules;
	struct parse_error why;

	if (rules && fault_rule_list_parse(&run_state->rules, rules, &why)) {
		log_line("%s", why.text);
		return EINVAL;
	}
	for (unsigned i = 0; i < run_state->rules.count; i++) {
		struct run_stats_rule *tally = run_stats_add_rule(
			&run_state->run_stats, run_state->rules.rules[i].text, ORIGIN_SETTINGS);

		if (!tally)
			return E2BIG;
		tally->flags = RULE_MUST_FIRE;
	}
	run_state->impact = impact_of(&run_state->rules);
	return 0;
}

static int set_variables(const struct run_state *run_state)
{
	const struct run_order *order = run_state->order;
	const char *const settings[][2] = {
		{ VARIABLE_FABRIC, run_state->folder },
		{ VARIABLE_RUN_STATS, run_state->run_stats.path },
		{ VARIABLE_CALL_LOGS, run_state->folder },
		{ VARIABLE_BASELINE, order->purpose == RUN_CLEAN ? "1" : NULL },
		{ VARIABLE_TIMELINE, order->records_timelines ? "1" : NULL },
		{ VARIABLE_FAULT_RULES, order->rules },
		{ VARIABLE_STRICT, order->is_strict ? "1" : NULL },
		{ VARIABLE_SEED, order->seed ? arena_format("%u", order->seed) : NULL },
		{ VARIABLE_DEVICE_COUNT, order->has_second_device ? "2" : NULL },
		{ VARIABLE_CHECK, order->checks ? "1" : NULL },
		/* explore reads the misuses from the stats files, so they need not be printed. */
		{ VARIABLE_CHECKER_PID, order->checks ? arena_format("%d", getpid()) : NULL },
	};
	int error = 0;

	for (size_t i = 0; !error && i < ARRAY_SIZE(settings); i++)
		error = settings[i][1] ? environment_set(settings[i][0], settings[i][1]) : 0;
	judge_redirect_sanitizer_reports(run_state);
	return error;
}

int run_create_fabric(char folder[PATH_MAX])
{
	char parent[PATH_MAX];
	int error = fabric_user_folder(parent);

	if (error)
		return error;
	format_path(folder, "%s/explore-XXXXXX", parent);
	return mkdtemp(folder) ? 0 : errno;
}

static int prepare(struct watch *watch)
{
	struct run_state *run_state = &watch->run_state;
	int error = run_state->order->config->is_isolated ? run_isolate() : 0;

	/* Hundreds of runs may crash. */
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	if (!error)
		error = run_stats_create_for_run(&run_state->run_stats, run_state->folder,
		                                 RUN_STATS_FEW_PROCESSES);
	if (!error)
		error = set_rules(run_state);
	if (!error)
		error = set_variables(run_state);
	return error ? error : watch_open(watch);
}

bool run_command(const struct run_order *order, struct outcome *outcome)
{
	static struct run run;
	struct run_state *run_state = &run.watch.run_state;

	run_state->order = order;
	run_state->outcome = outcome;
	run.error = run_create_fabric(run_state->folder);

	bool has_fabric = !run.error;

	if (!run.error)
		run.error = prepare(&run.watch);
	if (!run.error)
		go_through_phases(&run);
	if (run.error)
		log_line("cannot start a run: %s", strerror(run.error));

	bool has_outcome = !run.error && !run.watch.is_interrupted;

	if (has_outcome)
		fill_in_outcome(&run.watch);
	end_processes(&run.watch);
	if (has_fabric)
		remove_folder_tree(run_state->folder);
	return has_outcome;
}
