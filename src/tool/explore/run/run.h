/*
 * One run of the command, on a fabric of its own. It takes up a whole process, which becomes the
 * parent and the tracer of all that the command and its servers start.
 */
#pragma once

#include <limits.h>

#include "tool/explore/config.h"
#include "tool/explore/history.h"

enum run_purpose {
	RUN_CLEAN,
	RUN_TRIAL,
	RUN_CONFIRMATION, /* it takes no stall for one that is known, and waits longer */
};

struct run_order {
	const struct config *config;
	const struct history *history;
	enum run_purpose purpose;
	const char *rules;            /* with semicolons between them; NULL for none */
	const struct call_site *site; /* where the last of them fires, or NULL */
	bool is_first;                /* no clean run has passed yet */
	bool is_strict;
	bool checks;
	bool has_second_device;
	bool records_timelines;
	unsigned seed;           /* 0 for the user's, or the default */
	bool always_retests;     /* for a clean run: try the servers a second time */
	uint64_t timeout_ns;     /* for starting the servers, for the test, and so on, each */
	uint64_t quiet_limit_ns; /* for a clean run: it is stuck once idle for this long; or 0 */
};

/*
 * Fills in a zeroed outcome. Returns false after SIGTERM, or after saying why the run could not be
 * made. The caller has SIGCHLD and SIGTERM blocked.
 */
bool run_command(const struct run_order *order, struct outcome *outcome);

/* Makes a new folder for a run's fabric. Returns 0 or an errno. */
int run_create_fabric(char folder[PATH_MAX]);

/* Moves this process into a user and a network namespace of its own. Returns 0 or an errno. */
int run_isolate(void);
