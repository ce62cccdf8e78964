/* For the files of this folder: how an observation is put together, and the judges of judges.c. */
#pragma once

#include "tool/explore/run/run_state.h"
#include "tool/explore/trace/inspect.h"

/*
 * The id is made from the type, the program and `group`. Users store ids, so what goes into one
 * must not change. `process` is NULL for the command as a whole.
 */
struct observation *observation_new(const struct run_state *run_state,
                                    const struct process_info *process, enum observation_type type,
                                    const char *group, bool is_suspected);

/* The id that observation_new() gives. */
const char *observation_group_id(enum observation_type type, const char *program,
                                 const char *group);

/* Tells this bug from others in its group. */
void observation_add_suffix(struct observation *observation, uint64_t hash);

/* `blamed` may be NULL. */
void observation_add_threads(struct observation *observation, const struct process_info *process,
                             const struct process_view *view, const struct thread_view *blamed);

/* Adds it to the run's outcome. */
void observation_report(const struct run_state *run_state, struct observation *observation);

bool observation_has_crash(const struct run_state *run_state, pid_t pid);

/* Python's frames if the thread has any of the program's, and otherwise the native ones. */
const struct frames *thread_frames(const struct thread_view *thread);

/* The program's innermost function, or an empty string. */
const char *innermost_function(const struct frames *frames);

void judge_sanitizer_reports(const struct run_state *run_state);
void judge_untraced_signal(const struct run_state *run_state, const struct process_info *process);
void judge_leak(const struct run_state *run_state, const struct process_info *process);
void judge_wrong_result(const struct run_state *run_state);
void judge_ignored_error(const struct run_state *run_state, const struct process_info *process);
void judge_failure_with_no_fault(const struct run_state *run_state);
void judge_failure_with_harmless_fault(const struct run_state *run_state);
void judge_recovery(const struct run_state *run_state);
void judge_outage(const struct run_state *run_state);
void judge_misuse(const struct run_state *run_state);
void judge_limit(const struct run_state *run_state);
