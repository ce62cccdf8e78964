/*
 * How a process ended, when it could not say so itself: a signal killed it, or it called _exit().
 * Only its parent learns that, so a record has a second name for each account, made from the pid.
 */
#pragma once

#include <sys/types.h>

/* Lets this process's parent find its account in a record. */
void exit_status_expect(const char *run_stats_path, const char *stats_path);

/*
 * Writes a status from wait() into a child's account, if it has one in these records, which are
 * listed as in the variable. It is safe in a signal handler, and is no cancellation point.
 */
void exit_status_report(const char *run_stats_paths, pid_t child, int wait_status);
