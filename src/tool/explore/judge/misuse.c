/* What --check reports in a run with no fault. A misuse that can fail on an adapter counts. */
#include "diag/diagnosis.h"
#include "tool/explore/judge/observation.h"

struct checked_process {
	const struct run_state *run_state;
	const struct process_info *process;
};

static void report_misuse(const struct diagnosis *diagnosis, void *context)
{
	const struct checked_process *checked = context;
	const struct misuse_type_info *type = diagnosis->misuse;
	struct frames frames = { 0 };

	/* A test that has failed leaves its objects behind, which is not worth a note. */
	if (!type || (!type->can_fail && outcome_failure(checked->run_state->outcome)))
		return;
	/* The last stack is that of the call that made the mistake. */
	for (const char *text = diagnosis->stacks; text && *text;)
		text = frames_parse_stack(text, &frames);

	/* Notes are summed up by their type. */
	const char *group = arena_format("%s %.400s", type->name,
	                                 type->can_fail ? innermost_function(&frames) : "");
	struct observation *misuse = observation_new(checked->run_state, checked->process,
	                                             OBSERVED_MISUSE, group, type->can_fail);

	if (observation_find(&checked->run_state->outcome->observations, misuse->id))
		return;
	misuse->error_frames = frames_copy_program(&frames, NULL);
	misuse->at = frames_copy_innermost(&frames);
	misuse->cause = arena_format("in %s, %s", misuse->program, diagnosis->message);
	observation_report(checked->run_state, misuse);
}

void judge_misuse(const struct run_state *run_state)
{
	if (!run_state->order->checks || run_state->order->rules)
		return;
	for_each_process(process, run_state) {
		if (process->stats)
			diagnose_history(process->stats, report_misuse,
			                 &(struct checked_process){ run_state, process });
	}
}
