/*
 * Remembers what the clean runs, which have no fault, have shown. Runs with faults are judged
 * against that.
 *
 * A role identifies a process across runs, by its program and arguments; the loose role leaves out
 * the arguments' text. An idle point is a place where a daemon waits for work.
 */
#include "tool/explore/history.h"

#include "os/log.h"

static struct role *find_or_add_role(struct history *history, const struct process_report *process)
{
	struct role role = { .first = process };

	for (unsigned i = 0; i < history->role_count; i++) {
		const struct process_report *first = history->roles[i].first;

		if (first->role == process->role ||
		    (first->has_varying_arguments && first->loose_role == process->loose_role))
			return &history->roles[i];
	}
	ARENA_APPEND(history->roles, history->role_count, role);
	return &history->roles[history->role_count - 1];
}

static void learn_process(struct history *history, const struct process_report *process)
{
	struct role *role = find_or_add_role(history, process);

	role->is_daemon |= process->is_daemon;
	for (unsigned type = 0; type < OBJECT_TYPE_COUNT; type++)
		role->objects_left[type] =
			max_u32(role->objects_left[type], process->objects_left[type]);
	for (unsigned i = 0; i < process->idle_point_count; i++)
		hash_set_add(&role->idle_points, process->idle_points[i]);
	for (unsigned i = 0; i < process->site_count; i++) {
		const struct call_site *site = &process->sites[i];

		hash_set_add(&history->call_sites, hash_of_pair(site->exact_hash, site->verb));
		hash_set_add(&history->call_sites, hash_of_pair(site->loose_hash, site->verb));
	}
}

void history_learn(struct history *history, struct outcome *clean)
{
	clean->is_referenced = true;
	for (unsigned i = 0; i < clean->process_count; i++)
		learn_process(history, &clean->processes[i]);
	for (unsigned i = 0; i < clean->observations.count; i++) {
		const struct observation *observation = clean->observations.at[i];

		if (hash_set_add(&history->clean_run_ids, hash_of_text(observation->id)))
			log_line("with no fault too, and so left out: %s", observation->cause);
	}
	if (clean->retest == RETEST_NOT_RUN)
		history->last_start_ns = max_u64(history->last_start_ns, clean->last_start_ns);
	if (!history->listener_counts)
		history->listener_counts = clean->listener_counts;
	history->ignores_stop |= clean->ignores_stop;
}

const struct role *history_find_role(const struct history *history, uint64_t role,
                                     uint64_t loose_role, const char *program)
{
	const struct role *best = NULL;

	for (unsigned i = history->role_count; i-- > 0;) {
		const struct process_report *first = history->roles[i].first;

		if (first->role == role)
			return &history->roles[i];
		if (first->loose_role == loose_role ||
		    (strcmp(first->program, program) == 0 &&
		     (!best || best->first->loose_role != loose_role)))
			best = &history->roles[i];
	}
	return best;
}

bool history_knows_site(const struct history *history, const struct call_site *site)
{
	return hash_set_has(&history->call_sites, hash_of_pair(call_site_hash(site), site->verb));
}

bool history_saw_in_clean_run(const struct history *history, const struct observation *observation)
{
	return hash_set_has(&history->clean_run_ids, hash_of_text(observation->id));
}
