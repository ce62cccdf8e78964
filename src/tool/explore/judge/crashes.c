/*
 * Judges fatal signals. One that is a program's way of giving up after an error, such as its own
 * abort(), is excused, and is then only a note.
 */
#include <sys/wait.h>

#include "tool/explore/judge/judges.h"
#include "tool/explore/judge/observation.h"

/* Whether the program asked for the abort. libc also aborts when it finds the heap corrupt. */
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
static const char *find_excuse(const struct run_state *run_state,
                               const struct process_info *process, pid_t tid, int signal,
                               bool gives_up)
{
	if (run_state_is_unharmed(run_state))
		return NULL;
	if (signal == SIGPIPE)
		return ", writing to a peer that had gone";
	if ((gives_up || signal == SIGALRM) && !process->last_notified_ns)
		return ", giving up on its peer";
	/* Other threads may well have gone on calling verbs meanwhile. */
	if (gives_up && (process->last_notified_ns >= process->call_log.last_control_ns ||
	                 (tid && tid == process->call_log.last_error_thread)))
		return ", straight after the error";
	return NULL;
}

/* A program whose policy is to abort on an error does so at the first. */
static bool aborts_on_second_event(const struct run_state *run_state,
                                   const struct process_info *process)
{
	return run_state_has_kind(run_state, FAULT_NEIGHBOR_CHANGE) &&
	       process->call_log.events_since_firing > 1;
}

static void report_crash(const struct run_state *run_state, const struct process_info *process,
                         int signal, const struct process_view *view,
                         const struct thread_view *thread)
{
	static const struct frames unknown;
	const struct frames *frames = thread ? &thread->frames : &unknown;
	bool gives_up = signal == SIGABRT && is_deliberate(frames);
	const char *excuse =
		find_excuse(run_state, process, thread ? thread->tid : 0, signal, gives_up);
	bool is_self_inflicted = gives_up && excuse && process->has_seen_error &&
	                         process->call_log.is_last_error_self_inflicted;
	bool is_second_event = gives_up && excuse && aborts_on_second_event(run_state, process);
	const char *name = sigabbrev_np(signal);
	struct observation *crash = observation_new(
		run_state, process, OBSERVED_CRASH,
		arena_format("%.511s%s", innermost_function(frames), excuse ? " excused" : ""),
		!excuse || is_self_inflicted || is_second_event ||
			run_state->order->config->is_pedantic);

	if (is_self_inflicted) {
		excuse = ", over an error that it caused itself";
		observation_add_suffix(crash, hash_of_text("self-inflicted"));
	} else if (is_second_event) {
		excuse = ", on a second error event, although it took the first";
		observation_add_suffix(crash, hash_of_text("second event"));
	}
	observation_add_threads(crash, process, view, thread);
	crash->signal = signal;
	crash->cause = arena_format("%s dies of SIG%s in %s%s", crash->program, name ? name : "RT",
	                            frame_describe_briefly(crash->at), excuse ? excuse : "");
	observation_report(run_state, crash);
}

/* A handler that reports the crash is not where the crash happened. */
static void drop_handlers(struct frames *frames)
{
	for (unsigned i = frames->count; i-- > 0;) {
		if (frames->at[i].is_interrupted) {
			frames_drop(frames, i);
			return;
		}
	}
}

void judge_fatal_signal(struct run_state *run_state, pid_t tid)
{
	struct traced_thread *traced = tracer_thread(&run_state->tracer, tid);
	const struct process_info *process = run_state_find(run_state, tracer_pid_of(traced));
	int signal = traced->signal;
	struct process_view view;

	if (!process || observation_has_crash(run_state, process->call_log.pid))
		return;
	inspect(&run_state->tracer, process->call_log.pid, INSPECT_STACKS, &view);
	for (unsigned i = 0; i < view.count; i++) {
		if (view.threads[i].tid == tid)
			drop_handlers(&view.threads[i].frames);
	}
	report_crash(run_state, process, signal, &view, process_view_thread(&view, tid));
	process_view_free(&view);
}

/* With no tracer the sender is unknown, so only signals that nobody sends are taken for crashes. */
void judge_untraced_signal(const struct run_state *run_state, const struct process_info *process)
{
	int signal = WIFSIGNALED(process->wait_status) ? WTERMSIG(process->wait_status) : 0;

	if (!run_state->tracer.is_tracing &&
	    (signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL ||
	     signal == SIGABRT || signal == SIGPIPE))
		report_crash(run_state, process, signal, &(struct process_view){ 0 }, NULL);
}
