/* The subcommands of `shadownic`. Each returns the exit status. */
#pragma once

#include "cli/options.h"

/* As for env(1). */
enum {
	EXIT_OWN_FAILURE = 125,
	EXIT_CANNOT_EXECUTE = 126,
	EXIT_NOT_FOUND = 127,
};

int command_run(const struct options *options);
int command_env(const struct options *options);
