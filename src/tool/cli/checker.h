/* `run --check`: prints the misuses that processes put in their accounts, with files and lines. */
#pragma once

#include "diag/run_stats.h"

struct checker;

/* Before the program starts: tells its processes to leave the printing to us. Exits with no memory.
 */
struct checker *checker_create(const struct run_stats *run_stats);

/* Prints those that are new. It suits child_supervise(). */
void checker_look(void *checker);

/* Looks once more, and says how many there were, if any. */
void checker_finish(struct checker *checker);
