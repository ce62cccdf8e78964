/* Parses the options of all subcommands. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "util/clock.h"
#include "util/text.h"

/* A subcommand takes the options of the groups that it names. */
enum option_group {
	OPTIONS_COMMON = 1 << 0,
	OPTIONS_FABRIC = 1 << 1,
	OPTIONS_SETTINGS = 1 << 2, /* the library's settings, for the program that is run */
	OPTIONS_OUTCOME = 1 << 3,
	OPTIONS_FORMAT = 1 << 4,
	OPTIONS_PID = 1 << 5,
	OPTIONS_STATUS = 1 << 6,
	OPTIONS_DEVICES = 1 << 7, /* the settings that explore accepts too */
	OPTIONS_EXPLORE = 1 << 8,
	OPTIONS_GUEST_DEVICE = 1 << 9, /* the settings that apply to a guest's device */
	OPTIONS_VM = 1 << 10,
	OPTIONS_SYSFS = 1 << 11, /* the settings that show in sysfs */
};

/* The options whose value goes into a variable as it is. */
enum verbatim_option {
	VERBATIM_FABRIC,
	VERBATIM_LINK_LAYER,
	VERBATIM_DIRECT,
	VERBATIM_SEED,
	VERBATIM_STRICT,
	VERBATIM_EXPLAIN,
	VERBATIM_CHECK,
	VERBATIM_LO_AS_NIC,
	VERBATIM_TIME_SCALE,
	VERBATIM_LOG,
	VERBATIM_LISTEN,
	VERBATIM_PCAP,
	VERBATIM_REPORT,
	VERBATIM_EXPECT_EXIT,
	VERBATIM_REQUIRE_TRAFFIC,
	VERBATIM_COUNT,
};

extern const char *const verbatim_option_variables[VERBATIM_COUNT];

/* The options that explore reads for itself. */
enum explore_option {
	EXPLORE_TIMEOUT,
	EXPLORE_BUDGET,
	EXPLORE_JOBS,
	EXPLORE_PEDANTIC,
	EXPLORE_MUST_RECOVER,
	EXPLORE_KNOWN,
	EXPLORE_JSON,
	EXPLORE_JUNIT,
	EXPLORE_HTML,
	EXPLORE_WRONG_EXIT,
	EXPLORE_WRONG_OUTPUT,
	EXPLORE_SITE,
	EXPLORE_SHARD,
	EXPLORE_STATE,
	EXPLORE_REPLAY,
	EXPLORE_COUNT,
};

/* The options that vm reads for itself. */
enum vm_option {
	VM_KERNEL,
	VM_APPEND,
	VM_QEMU,
	VM_CPUS,
	VM_MEMORY,
	VM_CONSOLE,
	VM_TIMEOUT,
	VM_STUCK_AFTER,
	VM_COUNT,
};

/* The mana driver itself waits 30 s for the answer to a command. */
#define VM_DEFAULT_STUCK_AFTER_NS (35 * NS_PER_S)

struct rule_source {
	const char *text;
	bool is_file;
};

enum output_format {
	FORMAT_SHELL,
	FORMAT_PLAIN,
};

struct options {
	bool help;
	bool version;
	bool json;
	bool watch;
	const char *verbatim[VERBATIM_COUNT];
	const char *profile;
	const char *device_count;
	char *named_devices; /* separated by ';', as in SHADOWNIC_DEVICE */
	struct rule_source *rule_sources;
	unsigned rule_source_count;
	pid_t pid;
	enum output_format format;
	const char *for_explore[EXPLORE_COUNT];
	char *kinds; /* this and `judged` are separated by commas */
	char *judged;
	const char **servers;
	unsigned server_count;
	const char *for_vm[VM_COUNT];
	const char **roots;
	unsigned root_count;
	const char **modules;
	unsigned module_count;
	const char **device_arguments; /* the options of OPTIONS_DEVICES, as they were given */
	unsigned device_argument_count;
	char **operands; /* ended by NULL */
};

/*
 * Parses the arguments after argv[0] into zeroed `options`, and moves the operands to the front of
 * them. Returns 0, or logs the error and returns an errno; call
 * options_free() either way. For a subcommand that runs a program, the first operand ends the
 * options, because the rest belong to the program.
 */
int options_parse(struct options *options, unsigned groups, int argc, char **argv);

/* The option's value, or else its variable's, or NULL. */
const char *options_value(const struct options *options, enum verbatim_option which);

/*
 * Reads a time as in a fault rule, but takes a bare number for seconds, as timeout(1) does. With no
 * text, it leaves `ns` alone. Returns 0, or logs the error and returns an errno.
 */
int options_read_time(const char *option, const char *text, uint64_t *ns);

void options_free(struct options *options);
void options_print_help(unsigned groups);
