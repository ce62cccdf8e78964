/*
 * The table of judges. Each looks at a run that has ended, or at one of its processes, for one kind
 * of bug.
 */
#include "tool/explore/judge/judges.h"

#include "tool/explore/judge/observation.h"

/* In this order, since a later judge may look at what the earlier ones have observed. */
static const struct judge {
	void (*of_run)(const struct run_state *run_state);
	/* Called for each process that has ended, and has not crashed. */
	void (*of_process)(const struct run_state *run_state, const struct process_info *process);
} judges[] = {
	{ .of_run = judge_sanitizer_reports },
	{ .of_process = judge_untraced_signal },
	{ .of_process = judge_leak },
	{ .of_run = judge_wrong_result },
	{ .of_process = judge_ignored_error },
	{ .of_run = judge_failure_with_no_fault },
	{ .of_run = judge_failure_with_harmless_fault },
	{ .of_run = judge_recovery },
	{ .of_run = judge_outage },
	{ .of_run = judge_misuse },
	{ .of_run = judge_limit },
};

void judge_ended_run(const struct run_state *run_state)
{
	for (const struct judge *judge = judges; judge < judges + ARRAY_SIZE(judges); judge++) {
		if (judge->of_run)
			judge->of_run(run_state);
		for_each_process(process, run_state) {
			if (judge->of_process && process->has_status &&
			    !observation_has_crash(run_state, process->call_log.pid))
				judge->of_process(run_state, process);
		}
	}
}
