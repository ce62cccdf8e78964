/* What the test itself says of a run, and errors that a process took no notice of. */
#include <sys/wait.h>

#include "tool/explore/judge/observation.h"

enum {
	/* One round may be a batch that was under way, or a WR that marks the end of a drain. */
	ROUNDS_OF_CARRYING_ON = 2
};

/* The process that first read an error; or else the one in which the fault fired; or NULL. */
static const struct process_info *find_affected(const struct run_state *run_state,
                                                bool servers_only)
{
	const struct process_info *affected = NULL;

	for_each_process(process, run_state) {
		if (servers_only && !process->is_server)
			continue;
		if (process->has_seen_error && process->call_log.first_fired_ns)
			return process;
		if ((process->has_seen_error && (!affected || !affected->has_seen_error)) ||
		    (!affected && (process->call_log.first_fired_ns || process->last_notified_ns)))
			affected = process;
	}
	return affected;
}

/* The symptom is the same for every bug, so the id says where the error was mishandled. */
static void add_error_suffix(const struct run_state *run_state, struct observation *observation)
{
	struct frame_list list = observation->error_frames;
	struct frames frames;

	/* A race shows with a pause or a delay at many call sites, and is still one bug. */
	if (!list.count && !run_state_is_unharmed(run_state) && run_state->order->site) {
		call_site_frames(run_state->order->site, &frames);
		list = frames_copy_program(&frames, NULL);
	}
	if (list.count)
		observation->at = list.at;
	observation_add_suffix(observation, frames_hash(list.at, list.count));
}

static const char *after_error(const struct observation *observation)
{
	if (!observation->error_frames.count)
		return "";
	return arena_format(", after %s was told of an error in %s", observation->program,
	                    frame_describe_briefly(observation->error_frames.at));
}

void judge_wrong_result(const struct run_state *run_state)
{
	const struct outcome *outcome = run_state->outcome;
	int status = WIFEXITED(outcome->wait_status) ? WEXITSTATUS(outcome->wait_status) : 0;

	if (!outcome->wrong_line && !run_state->order->config->wrong_exits[status])
		return;

	struct observation *wrong = observation_new(run_state, find_affected(run_state, false),
	                                            OBSERVED_WRONG_RESULT, "", true);

	/* --judge picks among processes, and this is the whole test's result. */
	wrong->is_suspected = true;
	add_error_suffix(run_state, wrong);
	wrong->cause =
		arena_format("the test reports a wrong result (%s)%s",
	                     outcome->wrong_line ? arena_format("\"%.200s\"", outcome->wrong_line)
	                                         : arena_format("exit status %d", status),
	                     after_error(wrong));
	observation_report(run_state, wrong);
}

static bool has_wrong_result(const struct outcome *outcome)
{
	for (unsigned i = 0; i < outcome->observations.count; i++) {
		if (outcome->observations.at[i]->type == OBSERVED_WRONG_RESULT)
			return true;
	}
	return false;
}

void judge_ignored_error(const struct run_state *run_state, const struct process_info *process)
{
	if (!process->has_seen_error || !process->role || has_wrong_result(run_state->outcome) ||
	    process->call_log.rounds_after_error < ROUNDS_OF_CARRYING_ON ||
	    process->sends.posted < process->role->first->sends_posted)
		return;

	struct observation *ignored =
		observation_new(run_state, process, OBSERVED_IGNORED_ERROR, "", true);

	add_error_suffix(run_state, ignored);
	ignored->cause = arena_format("%s polls an error in %s, and carries on through its whole "
	                              "workload on the dead QP",
	                              ignored->program, frame_describe_briefly(ignored->at));
	observation_report(run_state, ignored);
}

/* With neither --strict nor a second device, such a run is only a flaky test. */
void judge_failure_with_no_fault(const struct run_state *run_state)
{
	const struct run_order *order = run_state->order;
	const char *how = outcome_failure(run_state->outcome);

	if (run_state->first_fired_ns || !how || run_state->outcome->is_stuck)
		return;

	const char *group = "";
	const char *when = "now and then";

	if (order->is_strict) {
		group = "strict";
		when = "under --strict";
	} else if (order->has_second_device) {
		group = "second device";
		when = "on a host with two devices";
	}

	struct observation *failure =
		observation_new(run_state, NULL, OBSERVED_FAILURE, group, *group);

	failure->cause = arena_format("with no fault, %s %s %s", failure->program, how, when);
	observation_report(run_state, failure);
}

/* The test has failed after a fault. `group` and `when` say why it should have passed. */
static void report_failure(const struct run_state *run_state, const char *group, const char *when)
{
	const char *how = outcome_failure(run_state->outcome);

	if (!run_state->first_fired_ns || !how || run_state->outcome->is_stuck)
		return;

	struct observation *failure = observation_new(run_state, find_affected(run_state, false),
	                                              OBSERVED_FAILURE, group, true);

	/* --judge picks among processes, and this is the whole test's result. */
	failure->is_suspected = true;
	add_error_suffix(run_state, failure);
	failure->cause = arena_format("%s, the test %s%s", when, how, after_error(failure));
	observation_report(run_state, failure);
}

void judge_failure_with_harmless_fault(const struct run_state *run_state)
{
	if (run_state_is_unharmed(run_state))
		report_failure(run_state, "harmless",
		               "with a fault that a correct program rides out");
}

/* A program may give up while the fault still holds. */
void judge_recovery(const struct run_state *run_state)
{
	if (run_state->order->config->must_recover &&
	    run_state->impact.severity != SEVERITY_LASTS &&
	    run_state->test_end_ns >= run_state->last_fired_ns + run_state->impact.duration_ns)
		report_failure(run_state, "recovery", "although the fault has healed");
}

/* Healing brings a device back, but not the contexts and the CQs that it had. */
static bool has_lost_its_objects(const struct run_state *run_state,
                                 const struct process_info *server)
{
	return server->call_log.first_fired_ns &&
	       (run_state_has_kind(run_state, FAULT_DEVICE_FATAL) ||
	        run_state_has_kind(run_state, FAULT_DEVICE_REMOVE) ||
	        run_state_has_kind(run_state, FAULT_CQ_ERROR));
}

/* A server that met the fault before any client came may have started without a listener. */
static bool had_fault_during_start(const struct run_state *run_state,
                                   const struct process_info *server)
{
	return server->call_log.first_fired_ns &&
	       server->call_log.first_fired_ns < run_state->test_start_ns;
}

void judge_outage(const struct run_state *run_state)
{
	const struct process_info *server = find_affected(run_state, true);

	if (run_state->outcome->retest != RETEST_FAILED || !server)
		return;

	bool is_excused = has_lost_its_objects(run_state, server) ||
	                  had_fault_during_start(run_state, server);
	struct observation *outage = observation_new(run_state, server, OBSERVED_OUTAGE,
	                                             is_excused ? "excused" : "", !is_excused);

	if (!is_excused)
		add_error_suffix(run_state, outage);
	outage->cause = arena_format(
		"%s keeps running, but no longer serves once the fault is healed%s",
		outage->program,
		is_excused ? "; it would have to set itself up again" : after_error(outage));
	observation_report(run_state, outage);
}
