/* What earlier runs have shown, and each new run is judged against. */
#pragma once

#include "tool/explore/hash_set.h"
#include "tool/explore/outcome.h"

/* How the processes in one role ended with no fault. */
struct role {
	const struct process_report *first;
	bool is_daemon;
	uint32_t objects_left[OBJECT_TYPE_COUNT]; /* the most */
	struct hash_set idle_points;
};

/* It starts out zeroed. */
struct history {
	/* From the clean runs. */
	struct role *roles;
	unsigned role_count;
	struct hash_set call_sites;    /* see history_knows_site() */
	struct hash_set clean_run_ids; /* the ids of what is amiss even with no fault */
	uint64_t last_start_ns;
	const unsigned *listener_counts; /* NULL until the first clean run has ended */
	bool serves_again;               /* the servers outlast one test, and pass a second */
	bool ignores_stop;

	/* The ids of the stalls that lasted through a longer run, and of those that ended. */
	struct hash_set lasting_stalls;
	struct hash_set ended_stalls;
	bool has_plain_hang; /* among those that lasted */
};

/* Learns from a clean run that has passed, and keeps its outcome. */
void history_learn(struct history *history, struct outcome *clean);

/* The role that fits a process best, or NULL. */
const struct role *history_find_role(const struct history *history, uint64_t role,
                                     uint64_t loose_role, const char *program);

/* Whether a clean run has reached the call site. */
bool history_knows_site(const struct history *history, const struct call_site *site);

bool history_saw_in_clean_run(const struct history *history, const struct observation *observation);
