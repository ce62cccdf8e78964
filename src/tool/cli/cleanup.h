/*
 * Clears up after a run's processes, however they end: tells their peers on other hosts, as a
 * kernel would, and mends the capture. It is a process of its own, since `run` may be killed too.
 */
#pragma once

#include "tool/common/environment.h"

/* All zeroes is one that was not needed. */
struct cleanup {
	const struct settings *settings;
	char exit_mads[PATH_MAX];
	int liveness_pipe; /* closing it tells the process that the run is over */
};

bool cleanup_is_needed(const struct settings *settings);

/* Before we adopt orphans. Returns 0, or an errno after saying why. */
int cleanup_start(struct cleanup *cleanup, const struct environment *environment);

/* Does what is due now, since the end of the run may be that of its container. */
void cleanup_finish(struct cleanup *cleanup);
