/*
 * Learns where a daemon waits for work. An idle point is a hash of a thread's function and of what
 * it waits in, taken at the end of a clean run. A daemon that is anywhere else after an error may
 * be stuck.
 */
#include "tool/explore/judge/idle.h"

#include "tool/explore/judge/judges.h"

/* A thread that wakes often looks blocked at one time, and spinning at another. */
static bool wakes_by_itself(const struct thread_view *thread)
{
	return thread->wait.activity == ACTIVITY_SPINNING || thread->wait.timeout_ns;
}

static uint64_t idle_point_of(const struct thread_view *thread)
{
	const char *callee = frames_callee(&thread->frames);

	return hash_of_pair(hash_of_text(innermost_function(thread_frames(thread))),
	                    hash_of_text(callee ? callee : ""));
}

bool thread_is_idle(const struct role *role, const struct thread_view *thread)
{
	return hash_set_has(&role->idle_points, idle_point_of(thread)) ||
	       ((wakes_by_itself(thread) || thread->wait.activity == ACTIVITY_SELECTING) &&
	        hash_set_has(&role->idle_points,
	                     hash_of_text(innermost_function(thread_frames(thread)))));
}

static void add_point(struct run_state *run_state, pid_t pid, uint64_t hash)
{
	struct idle_point point = { pid, hash };

	ARENA_APPEND(run_state->idle_points, run_state->idle_point_count, point);
}

static void learn_thread(struct run_state *run_state, pid_t pid, const struct thread_view *thread)
{
	const struct frames *frames = thread_frames(thread);

	add_point(run_state, pid, idle_point_of(thread));
	for (unsigned i = 0; wakes_by_itself(thread) && i < frames->count; i++)
		add_point(run_state, pid, hash_of_text(frames->at[i].source.function));
}

void judge_learn_idle_points(struct run_state *run_state, bool only_deferred)
{
	struct process_view view;

	for_each_process(process, run_state) {
		pid_t pid = process->call_log.pid;

		if (!process->is_alive ||
		    (only_deferred && !tracer_process(&run_state->tracer, pid)->deferred_signal))
			continue;
		inspect(&run_state->tracer, pid, INSPECT_SAMPLES, &view);
		for (unsigned i = 0; i < view.count; i++)
			learn_thread(run_state, pid, &view.threads[i]);
		process_view_free(&view);
	}
}
