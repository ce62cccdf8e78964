/* Runs a program so that, to whoever started us, we seem to be that program. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Becomes the program. Returns only if that fails: an exit status, after saying why. */
int child_exec(char **arguments);

/* A process that we have waited for. */
struct ending {
	pid_t pid;
	int wait_status;
	uint64_t time_ns;
};

struct child_outcome {
	int wait_status;
	bool has_started;     /* it could be executed */
	bool was_interrupted; /* it died of a signal that was sent to us */
	bool is_outlived;     /* by processes that it started */
	/* The child, and the descendants that lost their parents, up to a limit. To be freed. */
	struct ending *endings;
	unsigned ending_count;
};

/* Something to do several times a second while the child runs. */
struct chore {
	void (*run)(void *context); /* NULL for none, and then we sleep undisturbed */
	void *context;
};

/*
 * Runs the program as a child that gets our signals and dies with us. Fills in a zeroed outcome and
 * returns 0, or an errno after saying why. Signals stay blocked, so that the caller can clean up.
 */
int child_supervise(char **arguments, struct chore chore, struct child_outcome *outcome);

/* Dies of the signal that killed the child, if one did. Otherwise returns its exit status. */
int child_end_alike(int wait_status);
