/* Reads the stacks in a process's call log. */
#pragma once

#include "tool/explore/run/run_state.h"

/* Fills in the outcome's `processes`, with their call sites. */
void call_logs_report(const struct run_state *run_state, struct outcome *outcome);

/*
 * Where the process first read an error at or after `since_ns`, or else where it last read one.
 * Returns the thread that did, or 0 with no frames if it has read none since a fault.
 */
pid_t call_logs_find_error(const struct run_state *run_state, const struct process_info *process,
                           uint64_t since_ns, struct frames *frames);
