/* What all observations have: an id, the process, its diagnosis and its threads. */
#include <inttypes.h>
#include <stdio.h>

#include "diag/diagnosis.h"
#include "tool/common/memory.h"
#include "tool/explore/judge/observe.h"

enum {
	MAX_HISTORY = 4 /* sentences on what happened; the first are the causes of the rest */
};

struct hearing {
	json_t *sentences;
	json_t *observation;
	uint64_t since_ns;
	unsigned history;
};

/* The first stack of an object that is left over is where it was created. */
static void note_creation(json_t *observation, const char *stacks)
{
	char *copy = memory_or_exit(strdup(stacks));
	struct frames frames = { 0 };

	for (char *rest = strchr(copy, '\n'), *line; rest && rest[1] == STATS_FRAME_MARK;) {
		uint64_t offset = strtoull(rest + 2, &line, 16);

		rest = strchr(line, '\n');
		if (rest)
			*rest = '\0';
		frames_add(&frames, line + (*line == ' '), offset - 1, false);
	}
	if (!json_object_get(observation, "created"))
		put(observation, "created", json_array());
	/* Newest first: the oldest are those that a clean run leaves too. */
	json_array_insert_new(json_object_get(observation, "created"), 0,
	                      frames_to_json(&frames, NULL));
	free(copy);
}

static void hear(const struct diagnosis *diagnosis, void *context)
{
	struct hearing *hearing = context;
	bool is_wait = diagnosis->kind >= EXPLAIN_STUCK;

	if (diagnosis->kind == EXPLAIN_MISUSE) {
		if (diagnosis->stacks && strncmp(diagnosis->stacks, "created", 7) == 0 &&
		    text_is(hearing->observation, "type", "leak"))
			note_creation(hearing->observation, diagnosis->stacks);
	} else if (is_wait ||
	           (diagnosis->time_ns >= hearing->since_ns && hearing->history++ < MAX_HISTORY)) {
		json_array_append_new(hearing->sentences, json_of_text(diagnosis->message));
	}
}

json_t *observation_new(const struct run_state *run_state, const struct process_info *process_info,
                        const char *type, const char *essence, bool counts)
{
	const char *program = process_info ? process_info->call_log.program
	                                   : basename(*run_state->order->config->command);
	const char *command_line = process_info ? process_info->call_log.command_line : program;
	json_t *observation = json_object();
	struct hearing hearing = { json_array(), observation, run_state->struck_ns, 0 };
	uint64_t parts[] = { text_hash(program, strlen(program)),
		             text_hash(essence, strlen(essence)) };

	put_text(observation, "id", "%s-%08" PRIx64, type, text_hash(parts, sizeof(parts)) >> 32);
	put_text(observation, "type", "%s", type);
	put_text(observation, "program", "%s", program);
	put_text(observation, "command_line", "%s", command_line);
	put_number(observation, "pid", process_info ? (uint64_t)process_info->call_log.pid : 0);
	put(observation, "counts",
	    json_boolean(counts && (!process_info || config_judges(run_state->order->config,
	                                                           program, command_line))));
	put(observation, "at", json_null());
	put(observation, "threads", json_array());
	if (process_info && process_info->stats)
		diagnose(process_info->stats, hear, &hearing);
	put(observation, "diagnosis", hearing.sentences);
	return observation;
}

const struct stats_entry *process_wait(const struct process_info *process_info, pid_t tid)
{
	for (size_t i = 0; process_info->stats && i < process_info->stats->count; i++) {
		const struct stats_entry *entry = &process_info->stats->entries[i];

		if (entry->use == ENTRY_WAIT && entry->wait.thread == tid)
			return entry;
	}
	return NULL;
}

static json_t *thread_to_json(const struct process_info *process_info,
                              const struct thread_view *thread)
{
	const struct stats_entry *wait = process_wait(process_info, thread->tid);
	const char *callee = frames_callee(&thread->frames);

	if (wait && thread->activity != ACTIVITY_SPINNING)
		callee = wait->wait.verb;
	else if (thread->activity == ACTIVITY_JOINING)
		callee = "pthread_join";
	return json_pack("{si sb so so}", "id", thread->tid, "spinning",
	                 thread->activity == ACTIVITY_SPINNING, "calling",
	                 callee ? json_of_text(callee) : json_null(), "frames",
	                 frames_to_json(&thread->frames, callee));
}

void observation_add_threads(json_t *observation, const struct process_info *process_info,
                             const struct process_view *view, const struct thread_view *culprit)
{
	json_t *threads = json_object_get(observation, "threads");

	for (const struct thread_view *thread = view->threads; thread < view->threads + view->count;
	     thread++) {
		if (thread == culprit)
			json_array_insert_new(threads, 0, thread_to_json(process_info, thread));
		else
			json_array_append_new(threads, thread_to_json(process_info, thread));
	}
	if (culprit)
		put(observation, "at", frames_place_to_json(&culprit->frames));
}
