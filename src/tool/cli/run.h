/* What `run` does around a program, for the subcommands that run a guest in its place. */
#pragma once

#include "tool/common/environment.h"
#include "tool/vm/verdict.h"

/* It runs in a child process, with the variables set, and returns the exit status. */
struct guest_runner {
	int (*run)(void *context, const struct environment *environment, struct verdict *verdict);
	void *context;
};

/* Applies the options, supervises the child, and makes the checks and the report. */
int run_guest(const struct options *options, struct guest_runner runner);
