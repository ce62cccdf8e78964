/* A test that fails with no fault, after it has met a limit of its adapter. */
#include "diag/diagnosis.h"
#include "tool/explore/judge/observation.h"

struct last_limit {
	const struct process_info *being_read;
	const struct process_info *process; /* the one that met it */
	const char *message;
	uint64_t time_ns;
};

/* A program may probe for limits as it starts, so the last that it met is the likeliest cause. */
static void keep_if_later(const struct diagnosis *diagnosis, void *context)
{
	struct last_limit *last = context;

	if (diagnosis->kind == EXPLAIN_LIMIT && diagnosis->time_ns >= last->time_ns)
		*last = (struct last_limit){ last->being_read, last->being_read,
			                     arena_text(diagnosis->message), diagnosis->time_ns };
}

void judge_limit(const struct run_state *run_state)
{
	const struct run_order *order = run_state->order;
	const char *how = outcome_failure(run_state->outcome);
	struct last_limit last = { 0 };

	/* Once a clean run has passed, the program is known to live with the limits. */
	if (!how || !order->is_first)
		return;
	for_each_process(process, run_state) {
		last.being_read = process;
		if (process->stats)
			diagnose_history(process->stats, keep_if_later, &last);
	}
	if (!last.process)
		return;

	struct observation *limit =
		observation_new(run_state, last.process, OBSERVED_LIMIT, "", true);

	/* --judge picks among processes, and this is the whole test's result. */
	limit->is_suspected = true;
	if (limit->error_frames.count)
		limit->at = limit->error_frames.at;
	limit->cause = arena_format("with no fault the test %s, after %s met a limit: %s", how,
	                            limit->program, last.message);
	observation_report(run_state, limit);
}
