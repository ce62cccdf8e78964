/* The subcommands of `shadownic`. Each returns the exit status. */
#pragma once

#include "tool/common/options.h"

enum {
	EXIT_NOTHING_MATCHED = 1,
	/* As for env(1). */
	EXIT_OWN_FAILURE = 125,
	EXIT_CANNOT_EXECUTE = 126,
	EXIT_NOT_FOUND = 127,
};

int command_run(const struct options *options);
int command_vm(const struct options *options);
int command_attach(const struct options *options);
int command_explore(const struct options *options);
int command_demo(const struct options *options);
int command_env(const struct options *options);
int command_faults(const struct options *options);
int command_profiles(const struct options *options);
int command_inject(const struct options *options);
int command_heal(const struct options *options);
int command_status(const struct options *options);
int command_sysfs(const struct options *options);
int command_verify(const struct options *options);
int command_locate(const struct options *options);
