/*
 * Judges a run that has not ended. It tells a hang from a wait for a silent peer, and from a daemon
 * that is merely idle. Each process that is blocked or spins gives one observation, called a stall,
 * and one of its threads is blamed.
 */
#include "tool/explore/judge/idle.h"
#include "tool/explore/judge/judges.h"
#include "tool/explore/run/call_logs.h"
#include "tool/explore/trace/python.h"
#include "util/clock.h"

/* One process that has not ended, as it was inspected. */
struct suspect {
	const struct run_state *run_state;
	const struct process_info *process;
	struct process_view view;
	const struct thread_view *error_reader; /* the thread that read the error, or NULL */
	const struct thread_view *awaited;      /* the one that the process's end waits for */
	const struct thread_view *blamed;
};

static bool is_in_destroy(const struct process_info *process, const struct thread_view *thread)
{
	const struct stats_entry *wait = process_find_wait_entry(process, thread->tid);

	return wait && wait->kind == WAIT_FOR_ACKNOWLEDGEMENTS;
}

static bool spins(const struct thread_view *thread)
{
	return thread->wait.activity == ACTIVITY_SPINNING;
}

/*
 * The thread that the process's end waits for. Version 0.1.0 made its ids from this thread, and
 * --known still accepts those, so this choice must not change.
 */
static const struct thread_view *find_awaited(const struct process_info *process,
                                              const struct process_view *view)
{
	const struct thread_view *thread = view->threads;

	for (unsigned i = 0; i < view->count; i++) {
		if (is_in_destroy(process, &view->threads[i]))
			return &view->threads[i];
	}
	for (unsigned i = 0; i < view->count && process_view_thread(view, thread->wait.joins); i++)
		thread = process_view_thread(view, thread->wait.joins);
	for (unsigned i = 0; i < view->count && !spins(thread); i++) {
		if (spins(&view->threads[i]))
			return &view->threads[i];
	}
	return thread;
}

static bool is_locked(const struct suspect *suspect, const struct thread_view *thread)
{
	return thread && thread->wait.activity == ACTIVITY_LOCKED &&
	       !process_find_wait_entry(suspect->process, thread->tid);
}

/*
 * Picks the thread to blame. A main thread that waits for its workers is not stuck, and nor is a
 * thread that polls for all the others. The stuck one has read the error, or has posted the request
 * that gets no answer.
 */
static const struct thread_view *find_blamed(const struct suspect *suspect)
{
	const struct thread_view *sender =
		process_view_thread(&suspect->view, suspect->process->call_log.last_sender);

	if (is_in_destroy(suspect->process, suspect->awaited))
		return suspect->awaited;
	if (suspect->error_reader && daemon_should_be_running(suspect->process))
		return suspect->error_reader;
	if (suspect->error_reader && is_locked(suspect, suspect->error_reader) &&
	    !suspect->error_reader->wait.timeout_ns)
		return suspect->error_reader;
	return is_locked(suspect, sender) ? sender : suspect->awaited;
}

static bool is_in_event_loop(const struct suspect *suspect, const struct thread_view *thread)
{
	/* A thread that polls for events is on record as waiting now and then, by chance. */
	if (spins(thread))
		return !thread->calls_verb;
	return thread->wait.activity == ACTIVITY_SELECTING &&
	       !process_find_wait_entry(suspect->process, thread->tid);
}

static bool has_function(const struct frame_list *frames, const struct frame *frame)
{
	for (unsigned i = 0; i < frames->count; i++) {
		if (strcmp(frames->at[i].source.function, frame->source.function) == 0)
			return true;
	}
	return false;
}

/* The functions that read the error and have since returned, back to the thread's loop. */
static uint64_t hash_of_handler(const struct observation *hang, const struct frame_list *error)
{
	unsigned count = 0;

	while (count < error->count && !has_function(&hang->threads[0].frames, &error->at[count]))
		count++;
	return frames_hash(error->at, count);
}

/* In a version of Python whose frames cannot be read, the process's role stands for them. */
static uint64_t hash_of_script(const struct suspect *suspect)
{
	const struct frames *python = &suspect->blamed->python;
	unsigned index = frames_find_program(python);

	if (index == python->count || !python->at[index].source.file)
		return suspect->process->call_log.role;
	return hash_of_pair(hash_of_text(basename(python->at[index].source.file)),
	                    hash_of_text(python->at[index].source.function));
}

static const char *id_by_first_error(const struct suspect *suspect, struct observation hang,
                                     uint64_t script_hash)
{
	struct frames frames;

	call_logs_find_error(suspect->run_state, suspect->process,
	                     suspect->run_state->first_fired_ns, &frames);

	struct frame_list error = frames_copy_program(&frames, NULL);

	observation_add_suffix(&hang, hash_of_pair(script_hash, hash_of_handler(&hang, &error)));
	return hang.id;
}

/* The group's function says little if it is an event loop's or an interpreter's. */
static void refine_id(const struct suspect *suspect, struct observation *hang)
{
	const struct frames *frames = &suspect->blamed->frames;
	unsigned index = frames_find_program(frames);
	bool runs_python =
		suspect->blamed->python.count ||
		(index < frames->count && python_is_interpreter(frames->at[index].module));
	uint64_t hash = runs_python ? hash_of_script(suspect) : 0;

	if (hang->is_in_event_loop) {
		hang->first_error_id = id_by_first_error(suspect, *hang, hash);
		hash = hash_of_pair(hash, hash_of_handler(hang, &hang->error_frames));
	}
	if (hash)
		observation_add_suffix(hang, hash);
}

static const char *describe(const struct observation *stall, const struct thread_view *thread,
                            const char *why)
{
	const char *calling = stall->threads[0].calling;
	const char *callee = calling ? function_name_briefly(calling) : NULL;
	const char *function = frame_describe_briefly(stall->at);

	if (spins(thread))
		return arena_format("%s spins in %s%s%s, %s", stall->program, function,
		                    callee ? ", calling " : "", callee ? callee : "", why);
	return arena_format("%s %s in %s%s%s, %s", stall->program,
	                    thread->wait.activity == ACTIVITY_SLEEPING ? "sleeps" : "is blocked",
	                    callee ? callee : "", callee ? ", called from " : "", function, why);
}

/* Healing cannot bring back a peer that has ended. */
static bool calls_absent_peer(const struct run_state *run_state, const struct process_info *process)
{
	uint64_t since_ns =
		run_state->last_fired_ns + (clock_now_ns() - run_state->last_fired_ns) / 4;

	return run_state_has_ended_process(run_state) &&
	       process_last_connect_ns(process) > since_ns;
}

/* rdma_cm takes seconds to send a lost message again, and says nothing meanwhile. */
static bool may_await_resent_message(const struct run_state *run_state)
{
	for_each_process(process, run_state) {
		if (run_state->impact.loses_packets && process_last_connect_ns(process))
			return true;
	}
	return false;
}

/* Whether nothing that has happened gives a process cause to wait. */
static bool has_no_cause_to_wait(const struct run_state *run_state)
{
	return !run_state->first_fired_ns ||
	       (run_state_is_unharmed(run_state) && !may_await_resent_message(run_state));
}

static enum observation_type classify(const struct suspect *suspect, bool is_advancing,
                                      const char **why)
{
	const struct run_state *run_state = suspect->run_state;

	if (!is_in_destroy(suspect->process, suspect->blamed) &&
	    (is_advancing || run_state->has_retrying_qp)) {
		*why = "but WRs are still under way; a longer --timeout would show how it ends";
		return OBSERVED_SLOW;
	}
	if (!run_state->first_fired_ns) {
		*why = "with no fault";
		return OBSERVED_HANG;
	}
	if (has_no_cause_to_wait(run_state)) {
		*why = "although the fault only changed the timing";
		return OBSERVED_HANG;
	}
	if (run_state_is_unharmed(run_state) && !suspect->process->has_seen_error) {
		*why = "but rdma_cm may yet resend a lost message; a longer --timeout would show "
		       "how it ends";
		return OBSERVED_SLOW;
	}
	if (!suspect->process->last_notified_ns) {
		*why = "waiting for a silent peer: nothing told it of an error";
		return OBSERVED_WAITING;
	}
	if (calls_absent_peer(run_state, suspect->process)) {
		*why = "trying to reconnect to a peer that has ended";
		return OBSERVED_WAITING;
	}
	*why = run_state->outcome->healed_after_ns
	               ? "although it was told of the error, and the fault was then healed"
	               : "although it was told of the error";
	return OBSERVED_HANG;
}

static const char *group_of(const struct process_info *process, const struct thread_view *thread)
{
	return arena_format("%.400s %s", innermost_function(&thread->frames),
	                    is_in_destroy(process, thread)
	                            ? process_find_wait_entry(process, thread->tid)->wait.verb
	                            : "");
}

static struct observation *observe(const struct suspect *suspect, bool is_advancing)
{
	const struct process_info *process = suspect->process;
	const struct thread_view *blamed = suspect->blamed;
	const char *why;
	enum observation_type type = classify(suspect, is_advancing, &why);
	struct observation *stall =
		observation_new(suspect->run_state, process, type, group_of(process, blamed), true);

	if (blamed != suspect->awaited)
		stall->former_id = observation_group_id(type, stall->program,
		                                        group_of(process, suspect->awaited));
	observation_add_threads(stall, process, &suspect->view, blamed);
	stall->cause = describe(stall, blamed, why);
	stall->timeout_ns = blamed->wait.timeout_ns;
	stall->reads_clock = spins(blamed) && blamed->reads_clock;
	stall->is_in_event_loop = is_in_event_loop(suspect, blamed);
	if (type == OBSERVED_HANG)
		refine_id(suspect, stall);
	return stall;
}

static bool has_live_client(const struct run_state *run_state)
{
	for_each_process(process, run_state) {
		if (process->is_alive && !daemon_should_be_running(process))
			return true;
	}
	return false;
}

/* A daemon is blameless if it is idle, or may be waiting for a client that still runs. */
static bool is_blameless(const struct suspect *suspect)
{
	const struct process_info *process = suspect->process;

	/* A parent is no more at fault than a shell would be. */
	if (suspect->blamed->wait.activity == ACTIVITY_REAPING)
		return true;
	if (!daemon_should_be_running(process) || is_in_destroy(process, suspect->blamed))
		return false;
	return !process->role->idle_points.count || !suspect->run_state->tracer.is_tracing ||
	       thread_is_idle(process->role, suspect->blamed) ||
	       (has_live_client(suspect->run_state) && !is_locked(suspect, suspect->blamed));
}

static bool has_destroy_waiting(const struct process_info *process)
{
	for (size_t i = 0; process->stats && i < process->stats->count; i++) {
		const struct stats_entry *entry = &process->stats->entries[i];

		if (entry->use == ENTRY_WAIT && entry->kind == WAIT_FOR_ACKNOWLEDGEMENTS &&
		    entry->wait.thread)
			return true;
	}
	return false;
}

/* Returns false if the process is blameless. Free the suspect's view either way. */
static bool examine(struct run_state *run_state, struct suspect *suspect, enum inspection depth)
{
	const struct process_info *process = suspect->process;
	struct frames unused;

	inspect(&run_state->tracer, process->call_log.pid, depth, &suspect->view);
	if (!suspect->view.count)
		return false;
	suspect->error_reader = process_view_thread(
		&suspect->view,
		call_logs_find_error(run_state, process, run_state->last_fired_ns, &unused));
	suspect->awaited = find_awaited(process, &suspect->view);
	suspect->blamed = find_blamed(suspect);
	return !is_blameless(suspect);
}

/* A daemon is mostly idle, and a quick inspection is enough to show that. */
static bool may_daemon_be_stuck(struct run_state *run_state, const struct process_info *process)
{
	struct suspect suspect = { .run_state = run_state, .process = process };

	if (!process->has_seen_error && !has_destroy_waiting(process))
		return false;

	bool may_be_stuck = examine(run_state, &suspect,
	                            has_live_client(run_state) ? INSPECT_STACKS : INSPECT_SAMPLES);

	process_view_free(&suspect.view);
	return may_be_stuck;
}

static struct observation *find_stall(struct run_state *run_state,
                                      const struct process_info *process, enum inspection depth)
{
	struct suspect suspect = { .run_state = run_state, .process = process };
	bool is_advancing = depth == INSPECT_STACKS; /* as judge_process() chooses the depth */
	struct observation *stall =
		examine(run_state, &suspect, depth) ? observe(&suspect, is_advancing) : NULL;

	process_view_free(&suspect.view);
	return stall;
}

/* A short inspection can end inside a function that a long loop calls, which would be a new id. */
static bool is_new_loop(const struct run_state *run_state, const struct observation *stall)
{
	return stall && stall->threads[0].is_spinning &&
	       !hash_set_has(&run_state->order->history->lasting_stalls, hash_of_text(stall->id));
}

/* Returns NULL if nothing is amiss with the process. */
static struct observation *judge_process(struct run_state *run_state,
                                         const struct process_info *process, bool is_advancing)
{
	if (!process->is_alive ||
	    (daemon_should_be_running(process) && !may_daemon_be_stuck(run_state, process)))
		return NULL;

	struct observation *stall =
		find_stall(run_state, process, is_advancing ? INSPECT_STACKS : INSPECT_LOOPS);

	if (!is_new_loop(run_state, stall))
		return stall;

	struct observation *longer = find_stall(run_state, process, INSPECT_LONG_LOOPS);

	/* The loop's deadline may have passed between the two inspections. */
	if (longer)
		longer->reads_clock |= stall->reads_clock;
	return longer;
}

static struct observation *observe_command(const struct run_state *run_state)
{
	struct observation *stall = observation_new(
		run_state, NULL, has_no_cause_to_wait(run_state) ? OBSERVED_HANG : OBSERVED_WAITING,
		"the command", true);

	stall->cause =
		arena_format("%s does not end%s, although no process on the device is stuck",
	                     stall->program, run_state->first_fired_ns ? "" : " with no fault");
	return stall;
}

/*
 * With no failure, the processes wait for each other and are one finding. The one in which a rule
 * fired last stands for it, or else the newest.
 */
static void keep_one_hang(const struct run_state *run_state, struct observation_list *stalls)
{
	struct observation **kept = NULL;
	uint64_t latest_ns = 0;

	for (unsigned i = 0; i < stalls->count; i++) {
		const struct process_info *process = run_state_find(run_state, stalls->at[i]->pid);
		uint64_t fired_ns = process ? process->call_log.last_fired_ns : 0;

		if (stalls->at[i]->is_suspected && fired_ns >= latest_ns) {
			kept = &stalls->at[i];
			latest_ns = fired_ns;
		}
	}
	if (kept)
		*stalls = (struct observation_list){ kept, 1 };
}

void judge_stalls(struct run_state *run_state, bool is_advancing, struct observation_list *stalls)
{
	for_each_process(process, run_state) {
		struct observation *stall = judge_process(run_state, process, is_advancing);

		if (stall)
			ARENA_APPEND(stalls->at, stalls->count, stall);
	}
	if (!stalls->count)
		ARENA_APPEND(stalls->at, stalls->count, observe_command(run_state));
	if (has_no_cause_to_wait(run_state))
		keep_one_hang(run_state, stalls);
}

bool judge_has_stuck_daemon(struct run_state *run_state)
{
	for_each_process(process, run_state) {
		if (daemon_should_be_running(process) && judge_process(run_state, process, false))
			return true;
	}
	return false;
}

void judge_excuse_long_wait(struct observation *stall)
{
	stall->type = OBSERVED_SLOW;
	stall->is_suspected = false;
	stall->id =
		arena_format("%s%s", observation_types[OBSERVED_SLOW].name, strchr(stall->id, '-'));
	stall->cause =
		arena_format("%s; but that wait ends within %.0f s, and a longer --timeout would "
	                     "show what follows",
	                     stall->cause, (double)stall->timeout_ns / 1e9);
}
