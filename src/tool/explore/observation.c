/* What all observations have: an id, the process, its diagnosis and its threads. */
#include <inttypes.h>
#include <stdio.h>

#include "diag/diagnosis.h"
#include "tool/common/memory.h"
#include "tool/explore/observe.h"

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

	for (char *rest = strchr(copy, '\n'), *line; rest && rest[1] == ACCOUNT_FRAME_MARK;) {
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
		json_array_append_new(hearing->sentences, json_of_text(diagnosis->sentence));
	}
}

json_t *observation_new(const struct scene *scene, const struct witness *witness, const char *type,
                        const char *essence, bool counts)
{
	const char *program =
		witness ? witness->trail.program : basename(*scene->order->brief->command);
	const char *command_line = witness ? witness->trail.command_line : program;
	json_t *observation = json_object();
	struct hearing hearing = { json_array(), observation, scene->struck_ns, 0 };
	uint64_t parts[] = { text_hash(program, strlen(program)),
		             text_hash(essence, strlen(essence)) };

	put_text(observation, "id", "%s-%08" PRIx64, type, text_hash(parts, sizeof(parts)) >> 32);
	put_text(observation, "type", "%s", type);
	put_text(observation, "program", "%s", program);
	put_text(observation, "command_line", "%s", command_line);
	put_number(observation, "pid", witness ? (uint64_t)witness->trail.pid : 0);
	put(observation, "counts",
	    json_boolean(counts &&
	                 (!witness || brief_judges(scene->order->brief, program, command_line))));
	put(observation, "at", json_null());
	put(observation, "threads", json_array());
	if (witness && witness->account)
		diagnose(witness->account, hear, &hearing);
	put(observation, "diagnosis", hearing.sentences);
	return observation;
}

const struct account_entry *witness_wait(const struct witness *witness, pid_t tid)
{
	for (size_t i = 0; witness->account && i < witness->account->count; i++) {
		const struct account_entry *entry = &witness->account->entries[i];

		if (entry->use == ENTRY_WAIT && entry->wait.thread == tid)
			return entry;
	}
	return NULL;
}

static json_t *thread_to_json(const struct witness *witness, const struct thread_view *thread)
{
	const struct account_entry *wait = witness_wait(witness, thread->tid);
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

void observation_add_threads(json_t *observation, const struct witness *witness,
                             const struct process_view *view, const struct thread_view *culprit)
{
	json_t *threads = json_object_get(observation, "threads");

	for (const struct thread_view *thread = view->threads; thread < view->threads + view->count;
	     thread++) {
		if (thread == culprit)
			json_array_insert_new(threads, 0, thread_to_json(witness, thread));
		else
			json_array_append_new(threads, thread_to_json(witness, thread));
	}
	if (culprit)
		put(observation, "at", frames_place_to_json(&culprit->frames));
}
