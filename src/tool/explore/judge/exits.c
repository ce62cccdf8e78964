/* Crashes and leaks. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "tool/explore/judge/observe.h"
#include "tool/explore/trace/proc.h"

/* As against the C library's own abort, when it finds the heap or the stack corrupt. */
static bool is_deliberate(const struct frames *frames)
{
	static const char *const calls[] = { "abort",       "__assert_fail", "__assert_perror_fail",
		                             "raise",       "gsignal",       "kill",
		                             "pthread_kill" };
	const char *entry = NULL;

	for (const struct frame *frame = frames->at; frame < frames->at + frames->count; frame++) {
		if (!frame->module || strncmp(basename(frame->module), "libc.so", 7) != 0)
			break;
		entry = frame->source.function;
	}
	for (size_t i = 0; entry && i < ARRAY_SIZE(calls); i++) {
		if (strcmp(entry, calls[i]) == 0)
			return true;
	}
	return !entry;
}

/* Why a signal is only a note, or NULL if it is a crash. */
static const char *excuse(const struct process_info *process_info, int signal,
                          const struct frames *frames)
{
	bool gives_up = signal == SIGABRT && is_deliberate(frames);

	if (signal == SIGPIPE)
		return ", writing to a peer that had gone";
	if ((gives_up || signal == SIGALRM) && !process_info->told_ns)
		return ", giving up on its peer";
	if (gives_up && process_info->told_ns >= process_info->call_log.last_control_ns)
		return ", straight after the error";
	return NULL;
}

static void add_crash(const struct run_state *run_state, const struct process_info *process_info,
                      int signal, const struct process_view *view,
                      const struct thread_view *culprit, json_t *observations)
{
	static const struct frames unknown;
	const struct frames *frames = culprit ? &culprit->frames : &unknown;
	unsigned index = frames_find_program(frames);
	const char *reason = excuse(process_info, signal, frames);
	const char *name = sigabbrev_np(signal);
	char essence[512];
	char place[512];

	(void)snprintf(essence, sizeof(essence), "%s%s",
	               index < frames->count ? frames->at[index].source.function : "",
	               reason ? " excused" : "");

	json_t *observation = observation_new(run_state, process_info, "crash", essence,
	                                      !reason || run_state->order->config->is_pedantic);

	observation_add_threads(observation, process_info, view, culprit);
	put_number(observation, "signal", (uint64_t)signal);
	put_text(observation, "cause", "%s dies of SIG%s in %s%s", process_info->call_log.program,
	         name ? name : "RT",
	         frame_describe(json_object_get(observation, "at"), place, sizeof(place)),
	         reason ? reason : "");
	json_array_append_new(observations, observation);
}

static bool has_crashed(json_t *observations, pid_t pid)
{
	for_each_item(observation, observations) {
		if (text_is(observation, "type", "crash") &&
		    number_of(observation, "pid") == (uint64_t)pid)
			return true;
	}
	return false;
}

void observe_fatal_signal(struct run_state *run_state, pid_t tid, json_t *observations)
{
	pid_t pid = (pid_t)proc_status(tid, "Tgid", 10);
	int signal = tracer_thread(&run_state->tracer, tid)->signal;
	const struct process_info *process_info = run_state_find(run_state, pid);
	struct thread_view *culprit = NULL;
	struct process_view view;

	if (!process_info || has_crashed(observations, pid))
		return;
	inspect(&run_state->tracer, pid, false, &view);
	for (unsigned i = 0; i < view.count; i++) {
		if (view.threads[i].tid == tid)
			culprit = &view.threads[i];
	}
	/* A handler that reports the crash is not where it happened. */
	for (unsigned i = 0; culprit && i < culprit->frames.count; i++) {
		if (culprit->frames.at[i].is_interrupted) {
			frames_drop(&culprit->frames, i);
			i = 0;
		}
	}
	add_crash(run_state, process_info, signal, &view, culprit, observations);
	process_view_free(&view);
}

/* With no tracer the sender is unknown, so only signals that nobody sends are taken for crashes. */
static void observe_signal(const struct run_state *run_state,
                           const struct process_info *process_info, json_t *observations)
{
	int signal =
		WIFSIGNALED(process_info->wait_status) ? WTERMSIG(process_info->wait_status) : 0;

	if (signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL ||
	    signal == SIGABRT || signal == SIGPIPE)
		add_crash(run_state, process_info, signal, &(struct process_view){ 0 }, NULL,
		          observations);
}

/* One that ends as it did in the clean run has carried on. Any other exit is an error exit. */
static void observe_leak(const struct run_state *run_state, const struct process_info *process_info,
                         json_t *observations)
{
	/* Each pins those after it, so the first that is left over is the one to blame. */
	static const enum object_type order[] = {
		OBJECT_QP,    OBJECT_MW, OBJECT_AH,         OBJECT_MR,
		OBJECT_SRQ,   OBJECT_CQ, OBJECT_CHANNEL,    OBJECT_CM_ID,
		OBJECT_OTHER, OBJECT_PD, OBJECT_CM_CHANNEL, OBJECT_CONTEXT,
	};
	_Static_assert(ARRAY_SIZE(order) == OBJECT_TYPE_COUNT, "every type has its turn");
	const json_t *role = process_role(run_state, process_info);
	const char *essence = NULL;
	char list[512] = "";

	if (!role || !process_info->stats || !WIFEXITED(process_info->wait_status) ||
	    number_of(role, "wait_status") != (uint64_t)process_info->wait_status)
		return;

	json_t *objects = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(order); i++) {
		const struct object_type_name *name = &object_type_names[order[i]];
		json_int_t extra =
			object_count_leaked(&process_info->stats->header->objects[order[i]]) -
			json_integer_value(json_array_get(json_object_get(role, "left"), order[i]));
		size_t used = strlen(list);

		if (extra == 1)
			(void)snprintf(list + used, sizeof(list) - used, ", %s", name->one);
		else if (extra > 1)
			(void)snprintf(list + used, sizeof(list) - used, ", %lld %s", extra,
			               name->many);
		else
			continue;
		put(objects, name->key, json_integer(extra));
		essence = essence ? essence : name->key;
	}
	if (essence) {
		json_t *observation =
			observation_new(run_state, process_info, "leak", essence, true);

		json_object_set(observation, "objects", objects);
		put_text(observation, "cause",
		         "%s carries on, and ends with more objects than in the clean run: %s",
		         process_info->call_log.program, list + strlen(", "));
		json_array_append_new(observations, observation);
	}
	json_decref(objects);
}

void observe_endings(const struct run_state *run_state, const char *output, json_t *observations)
{
	observe_sanitizers(run_state, output, observations);
	for (unsigned i = 0; i < run_state->process_count; i++) {
		const struct process_info *process_info = &run_state->processes[i];

		if (!process_info->has_status ||
		    has_crashed(observations, process_info->call_log.pid))
			continue;
		if (!run_state->tracer.is_tracing)
			observe_signal(run_state, process_info, observations);
		if (run_state->struck_ns)
			observe_leak(run_state, process_info, observations);
	}
}
