/* Tells a hang from a wait for a silent peer, and from a server that is merely idle. */
#include <stdio.h>

#include "tool/explore/judge/observe.h"

static bool is_in_destroy(const struct process_info *process_info, const struct thread_view *thread)
{
	const struct stats_entry *wait = process_wait(process_info, thread->tid);

	return wait && wait->kind == WAIT_FOR_ACKNOWLEDGEMENTS;
}

static const struct thread_view *find_thread(const struct process_view *view, pid_t tid)
{
	for (unsigned i = 0; i < view->count; i++) {
		if (view->threads[i].tid == tid)
			return &view->threads[i];
	}
	return NULL;
}

/* The thread that the others are most likely waiting for. */
static const struct thread_view *find_culprit(const struct process_info *process_info,
                                              const struct process_view *view)
{
	const struct thread_view *culprit = view->threads;

	for (unsigned i = 0; i < view->count; i++) {
		if (is_in_destroy(process_info, &view->threads[i]))
			return &view->threads[i];
	}
	for (unsigned i = 0; i < view->count && find_thread(view, culprit->joins); i++)
		culprit = find_thread(view, culprit->joins);
	for (unsigned i = 0; i < view->count && culprit->activity != ACTIVITY_SPINNING; i++) {
		if (view->threads[i].activity == ACTIVITY_SPINNING)
			return &view->threads[i];
	}
	return culprit;
}

static void describe_stall(json_t *observation, const struct thread_view *culprit, const char *why)
{
	const char *callee =
		text_of(json_array_get(json_object_get(observation, "threads"), 0), "calling");
	bool spins = culprit->activity == ACTIVITY_SPINNING;
	char place[512];

	frame_describe(json_object_get(observation, "at"), place, sizeof(place));
	if (spins)
		put_text(observation, "cause", "%s spins in %s%s%s, %s",
		         text_of(observation, "program"), place, *callee ? ", calling " : "",
		         callee, why);
	else
		put_text(observation, "cause", "%s %s in %s%s%s, %s",
		         text_of(observation, "program"),
		         culprit->activity == ACTIVITY_SLEEPING ? "sleeps" : "is blocked", callee,
		         *callee ? ", called from " : "", place, why);
}

static json_t *judge_stall(const struct run_state *run_state,
                           const struct process_info *process_info, const struct process_view *view,
                           bool is_advancing)
{
	const struct thread_view *culprit = find_culprit(process_info, view);
	unsigned index = frames_find_program(&culprit->frames);
	bool is_destroying = is_in_destroy(process_info, culprit);
	const char *type = "hang";
	const char *why = "although it was told of the error";
	char essence[512];

	/* A parent is no more at fault than a shell would be. */
	if (culprit->activity == ACTIVITY_REAPING ||
	    (process_is_on_duty(run_state, process_info) && !is_destroying))
		return NULL;
	if (!is_destroying && (is_advancing || run_state->has_retries)) {
		type = "slow";
		why = "but WRs are still under way; a longer --timeout would show how it ends";
	} else if (!process_info->told_ns) {
		type = "waiting";
		why = "waiting for a silent peer: nothing told it of an error";
	}
	(void)snprintf(essence, sizeof(essence), "%s %s",
	               index < culprit->frames.count ? culprit->frames.at[index].source.function
	                                             : "",
	               is_destroying ? process_wait(process_info, culprit->tid)->wait.verb : "");

	json_t *observation = observation_new(run_state, process_info, type, essence, *type == 'h');

	observation_add_threads(observation, process_info, view, culprit);
	describe_stall(observation, culprit, why);
	return observation;
}

void observe_stalls(struct run_state *run_state, bool is_advancing, json_t *observations)
{
	size_t before = json_array_size(observations);

	for (unsigned i = 0; i < run_state->process_count; i++) {
		const struct process_info *process_info = &run_state->processes[i];
		struct process_view view;

		if (!process_info->is_alive)
			continue;
		inspect(&run_state->tracer, process_info->call_log.pid, !is_advancing, &view);

		json_t *observation =
			view.count ? judge_stall(run_state, process_info, &view, is_advancing)
				   : NULL;

		if (observation)
			json_array_append_new(observations, observation);
		process_view_free(&view);
	}
	if (json_array_size(observations) > before)
		return;

	json_t *observation = observation_new(run_state, NULL, "waiting", "the command", false);

	put_text(observation, "cause",
	         "%s does not end, although no process on the device is stuck",
	         text_of(observation, "program"));
	json_array_append_new(observations, observation);
}
