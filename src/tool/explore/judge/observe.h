/*
 * The verdicts on the processes of one run. Each is an observation, which these append to an array.
 * It has the keys of a finding in docs/explore.md that one run can tell, and `counts`, which is
 * true if it makes a finding once a replay shows it too.
 */
#pragma once

#include "tool/explore/run/run_state.h"
#include "tool/explore/trace/inspect.h"

/* For each process that is alive. `is_advancing` if WRs have been succeeding until lately. */
void observe_stalls(struct run_state *run_state, bool is_advancing, json_t *observations);

/* For a thread that the tracer holds as doomed. */
void observe_fatal_signal(struct run_state *run_state, pid_t tid, json_t *observations);

/* Once the run is over: leaks, sanitizers' reports, and signals that no tracer saw coming. */
void observe_endings(const struct run_state *run_state, const char *output, json_t *observations);

/* Has sanitizers write their reports where observe_endings() looks. */
void observe_direct_sanitizers(const struct run_state *run_state);

/* Among those files. The id stands for the type, the program and the `essence`. */
json_t *observation_new(const struct run_state *run_state, const struct process_info *process_info,
                        const char *type, const char *essence, bool counts);
void observation_add_threads(json_t *observation, const struct process_info *process_info,
                             const struct process_view *view, const struct thread_view *culprit);
void observe_sanitizers(const struct run_state *run_state, const char *output,
                        json_t *observations);

/* What the thread is blocked in, by our own records, or NULL. */
const struct stats_entry *process_wait(const struct process_info *process_info, pid_t tid);
