/*
 * `run --check`: prints the misuses of the API that are logged in the processes' stats files, with
 * source files and lines.
 */
#pragma once

#include "diag/run_stats.h"

struct checker;

/*
 * Call it before the program starts. It tells the program's processes not to print misuses
 * themselves. Exits if memory runs out.
 */
struct checker *checker_create(const struct run_stats *run_stats);

/* Prints the misuses that are new since the last call. It can be child_supervise()'s task. */
void checker_print_new(void *checker);

/* Prints the remaining misuses and their total, and frees the checker. */
void checker_finish(struct checker *checker);
