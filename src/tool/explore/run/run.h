/*
 * One run of the command, on a fabric of its own. It takes up a whole process, which becomes the
 * parent and the tracer of all that the command starts.
 */
#pragma once

#include "tool/explore/config.h"
#include "tool/explore/document.h"

/* What earlier runs have shown. */
struct history {
	/* From the clean runs: how each role ended, and the ids of what was amiss even then. */
	json_t *roles;
	json_t *usual;
	uint64_t last_start_ns; /* how far into a clean run its last process began */
	/* By id: "lasts" if a process that is stuck there stays so, or else "passes". */
	json_t *stalls;
};

enum run_purpose {
	RUN_CLEAN,
	RUN_TRIAL,
	RUN_REPLAY,
};

struct run_order {
	const struct config *config;
	const struct history *history;
	enum run_purpose purpose;
	char **command;   /* a replay's sets the rule and --strict itself */
	const char *rule; /* NULL for none */
	bool is_strict;
	bool checks;
	uint64_t timeout_ns;
};

/*
 * Returns the outcome, or NULL after SIGTERM or after saying why. The caller has SIGCHLD and
 * SIGTERM blocked. An outcome has:
 *
 *   fired, timed_out, traced    flags
 *   wait_status                 the command's, if it ended
 *   duration_ns, last_start_ns
 *   output                      the end of what it printed
 *   observations                see observe.h
 *   processes                   of a clean run: see process_to_json()
 */
json_t *run_conduct(const struct run_order *order);

/* Moves this process into a user and a network namespace of its own. Returns 0 or an errno. */
int run_isolate(void);
