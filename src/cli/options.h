/* The options of all subcommands. */
#pragma once

#include <stdbool.h>

#include "fault/rule.h"

/* A subcommand takes the options of the groups that it names. */
enum option_group {
	OPTIONS_COMMON = 1 << 0,
	OPTIONS_SETTINGS = 1 << 1, /* what the library is told */
	OPTIONS_FORMAT = 1 << 2,
};

enum output_format {
	FORMAT_SHELL,
	FORMAT_PLAIN,
};

struct options {
	bool help;
	bool version;
	const char *fabric;
	const char *device_count;
	char *named_devices; /* a list, as in the variable */
	struct fault_rule_list faults;
	enum output_format format;
	char **operands; /* what follows the options, ended by NULL */
};

/* Fills in zeroed options. Returns 0, or an errno after saying why. Free them either way. */
int options_parse(struct options *options, unsigned groups, char **arguments);

void options_free(struct options *options);
void options_print_help(unsigned groups);
