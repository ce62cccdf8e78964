/*
 * Builds observations. Each is one thing that is amiss in a run, such as a hang or a crash. Its id
 * is a hash of its type, its program and a group, such as the function at fault, so that runs which
 * meet one bug give one id.
 */
#include "tool/explore/judge/observation.h"

#include <inttypes.h>

#include "diag/diagnosis.h"
#include "tool/explore/run/call_logs.h"

enum {
	MAX_PAST_MESSAGES = 4 /* the first are the causes of the rest */
};

struct message_filter {
	struct observation *observation;
	uint64_t since_ns;
	unsigned past_count;
};

static void add_message(const struct diagnosis *diagnosis, void *context)
{
	struct message_filter *filter = context;
	struct observation *observation = filter->observation;
	bool is_wait = diagnosis->kind == EXPLAIN_STUCK || diagnosis->kind == EXPLAIN_WAITING;

	if (is_wait ||
	    (diagnosis->kind != EXPLAIN_MISUSE && diagnosis->kind != EXPLAIN_LIMIT &&
	     diagnosis->time_ns >= filter->since_ns && filter->past_count++ < MAX_PAST_MESSAGES))
		ARENA_APPEND(observation->diagnosis, observation->diagnosis_count,
		             arena_text(diagnosis->message));
}

const char *observation_group_id(enum observation_type type, const char *program, const char *group)
{
	return arena_format("%s-%0*" PRIx64, observation_types[type].name, ID_DIGITS,
	                    hash_of_pair(hash_of_text(program), hash_of_text(group)) >>
	                            (64 - 4 * ID_DIGITS));
}

struct observation *observation_new(const struct run_state *run_state,
                                    const struct process_info *process, enum observation_type type,
                                    const char *group, bool is_suspected)
{
	const struct config *config = run_state->order->config;
	const char *program = process ? process->call_log.program : basename(*config->command);
	struct observation *observation = arena_allocate(sizeof(*observation));
	struct message_filter filter = { observation, run_state->first_fired_ns, 0 };
	struct frames frames;

	*observation = (struct observation){
		.type = type,
		.id = observation_group_id(type, program, group),
		.is_suspected = is_suspected && observation_types[type].can_be_finding,
		.program = arena_text(program),
		.command_line = arena_text(process ? process->call_log.command_line : program),
	};
	if (!process)
		return observation;
	observation->pid = process->call_log.pid;
	observation->is_struck = process->call_log.last_fired_ns == run_state->last_fired_ns;
	observation->is_suspected &= config_judges(config, program, observation->command_line);
	if (process->stats)
		diagnose(process->stats, add_message, &filter);
	call_logs_find_error(run_state, process, run_state->last_fired_ns, &frames);
	observation->error_frames = frames_copy_program(&frames, NULL);
	return observation;
}

void observation_add_suffix(struct observation *observation, uint64_t hash)
{
	observation->id = arena_format("%s-%0*" PRIx64, observation->id, ID_SUFFIX_DIGITS,
	                               hash_of_pair(hash, 0) >> (64 - 4 * ID_SUFFIX_DIGITS));
}

const struct frames *thread_frames(const struct thread_view *thread)
{
	return frames_find_program(&thread->python) < thread->python.count ? &thread->python
	                                                                   : &thread->frames;
}

const char *innermost_function(const struct frames *frames)
{
	unsigned index = frames_find_program(frames);

	return index < frames->count ? frames->at[index].source.function : "";
}

static struct thread_report report_thread(const struct process_info *process,
                                          const struct thread_view *thread)
{
	const struct stats_entry *wait = process_find_wait_entry(process, thread->tid);
	bool is_spinning = thread->wait.activity == ACTIVITY_SPINNING;
	const char *callee = frames_callee(&thread->frames);

	if (wait && !is_spinning)
		callee = wait->wait.verb;
	else if (thread->wait.activity == ACTIVITY_JOINING)
		callee = "pthread_join";
	return (struct thread_report){ .id = thread->tid,
		                       .is_spinning = is_spinning,
		                       .calling = arena_text(callee),
		                       .frames =
		                               frames_copy_program(thread_frames(thread), callee) };
}

void observation_add_threads(struct observation *observation, const struct process_info *process,
                             const struct process_view *view, const struct thread_view *blamed)
{
	observation->threads = arena_allocate(view->count * sizeof(*observation->threads));
	if (blamed) {
		observation->threads[observation->thread_count++] = report_thread(process, blamed);
		observation->at = frames_copy_innermost(thread_frames(blamed));
	}
	for (unsigned i = 0; i < view->count; i++) {
		if (&view->threads[i] != blamed)
			observation->threads[observation->thread_count++] =
				report_thread(process, &view->threads[i]);
	}
}

void observation_report(const struct run_state *run_state, struct observation *observation)
{
	struct observation_list *list = &run_state->outcome->observations;

	for (unsigned i = 0;
	     observation_types[observation->type].is_of_whole_run && i < list->count; i++) {
		if (list->at[i]->is_suspected && list->at[i]->type != OBSERVED_LEAK)
			return;
	}
	ARENA_APPEND(list->at, list->count, observation);
}

bool observation_has_crash(const struct run_state *run_state, pid_t pid)
{
	const struct observation_list *list = &run_state->outcome->observations;

	for (unsigned i = 0; i < list->count; i++) {
		if (list->at[i]->type == OBSERVED_CRASH && list->at[i]->pid == pid)
			return true;
	}
	return false;
}
