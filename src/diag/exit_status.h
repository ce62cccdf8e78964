/*
 * Records how a process ended when it could not do so itself, because a signal killed it or it
 * called _exit(). Only its parent learns the status. So each stats file has a second link in the
 * run stats folder, named after the pid, through which the parent finds it.
 */
#pragma once

#include <sys/types.h>

/* Makes the link through which this process's parent will find its stats file. */
void exit_status_link_stats_file(const char *run_stats_path, const char *stats_path);

/*
 * Writes a status from wait() into the child's stats file, in each of the run stats folders that
 * has one. Semicolons separate the folders. It is safe in a signal handler, and is not a
 * cancellation point.
 */
void exit_status_record(const char *run_stats_paths, pid_t child, int wait_status);
