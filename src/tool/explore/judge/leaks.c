/*
 * Finds the objects that a process leaves behind after a fault, beyond those that the same process
 * (its role) leaves in a clean run.
 */
#include <sys/wait.h>

#include "diag/diagnosis.h"
#include "tool/explore/judge/observation.h"

/* Each type keeps those after it alive, so the first that is left over is the one to blame. */
static const enum object_type blame_order[] = {
	OBJECT_QP,      OBJECT_MW,    OBJECT_AH,    OBJECT_MR, OBJECT_SRQ,        OBJECT_CQ,
	OBJECT_CHANNEL, OBJECT_CM_ID, OBJECT_OTHER, OBJECT_PD, OBJECT_CM_CHANNEL, OBJECT_CONTEXT,
};

_Static_assert(ARRAY_SIZE(blame_order) == OBJECT_TYPE_COUNT, "every type has its turn");

/* Under --check, the first stack of an object that is left over is where it was created. */
static void note_creation(const struct diagnosis *diagnosis, void *context)
{
	struct observation *leak = context;
	struct frames frames = { 0 };

	if (!diagnosis->stacks || strncmp(diagnosis->stacks, "created", strlen("created")) != 0)
		return;
	frames_parse_stack(diagnosis->stacks, &frames);

	struct frame_list created = frames_copy_program(&frames, NULL);

	/* Newest first: the oldest are those that a clean run leaves too. */
	ARENA_APPEND(leak->created, leak->created_count, created);
	memmove(leak->created + 1, leak->created, (leak->created_count - 1) * sizeof(created));
	leak->created[0] = created;
}

/*
 * Whether it was told of the error, and yet ended as in the clean run. A process that exits with an
 * error need not free anything. A daemon must have read the error itself, and before its stop
 * request: only then does it get the time to free things that it had in the clean run.
 */
static bool has_carried_on(const struct process_info *process)
{
	return process->role && process->stats && WIFEXITED(process->wait_status) &&
	       process->wait_status == process->role->first->wait_status &&
	       (process->role->is_daemon ? process->has_seen_error && !process->is_stopped_at_once
	                                 : process->last_notified_ns != 0);
}

void judge_leak(const struct run_state *run_state, const struct process_info *process)
{
	struct observation *leak = NULL;

	if (!has_carried_on(process))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(blame_order); i++) {
		enum object_type type = blame_order[i];
		const struct object_type_name *name = &object_type_names[type];
		uint32_t left = object_count_leaked(&process->stats->header->objects[type]);
		uint32_t extra = left - min_u32(left, process->role->objects_left[type]);

		if (!extra)
			continue;

		const char *words =
			extra == 1 ? name->one : arena_format("%u %s", extra, name->many);

		if (!leak)
			leak = observation_new(run_state, process, OBSERVED_LEAK, name->key, true);
		leak->objects[type] = extra;
		leak->cause =
			leak->cause ? arena_format("%s, %s", leak->cause, words)
				    : arena_format("%s carries on, and ends with more objects than "
		                                   "in the clean run: %s",
		                                   leak->program, words);
	}
	if (!leak)
		return;
	diagnose_history(process->stats, note_creation, leak);
	observation_report(run_state, leak);
}
