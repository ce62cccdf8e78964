/*
 * Cleans up after a run's processes, however they end. It sends their exit MADs, the messages that
 * end their rdma_cm connections, to peers on other hosts, as a kernel would, and repairs the
 * capture file. A separate process does this, since `run` may be killed too.
 */
#pragma once

#include "tool/common/environment.h"

/* It stays zeroed if no cleanup process is needed. */
struct cleanup {
	const struct settings *settings;
	char exit_mads[PATH_MAX];
	int liveness_pipe; /* closing it tells the cleanup process that the run is over */
};

bool cleanup_is_needed(const struct settings *settings);

/*
 * Starts the cleanup process. Call it before child_supervise() makes us a subreaper. Returns 0, or
 * logs the error and returns an errno.
 */
int cleanup_start(struct cleanup *cleanup, const struct environment *environment);

/* Does the pending cleanup here and now, since a container may end as soon as `run` does. */
void cleanup_finish(struct cleanup *cleanup);
