/* Judges the processes of one run. What is amiss becomes an observation in the run's outcome. */
#pragma once

#include "tool/explore/run/run_state.h"

/*
 * Inspects each living process, and adds at least one observation to `stalls`, not to the outcome.
 * `is_advancing` if WRs have been succeeding until lately.
 */
void judge_stalls(struct run_state *run_state, bool is_advancing, struct observation_list *stalls);

/* Turns a hang into a note, since its wait has a deadline that is too far off to wait for. */
void judge_excuse_long_wait(struct observation *stall);

/* Whether a daemon has read an error, and has not gone back to waiting for work. */
bool judge_has_stuck_daemon(struct run_state *run_state);

/* In a clean run: records where the daemons wait, or only those whose stop request is deferred. */
void judge_learn_idle_points(struct run_state *run_state, bool only_deferred);

/* For a thread that the tracer holds before a fatal signal. */
void judge_fatal_signal(struct run_state *run_state, pid_t tid);

/* Before the run: has sanitizers write their reports where they will be looked for. */
void judge_redirect_sanitizer_reports(const struct run_state *run_state);

/* Once the run has ended or is stuck: applies each judge in the table of judges.c. */
void judge_ended_run(const struct run_state *run_state);
