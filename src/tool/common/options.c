/* The table of all options, and its parser, which is built on getopt_long(). */
#include "tool/common/options.h"

#include <errno.h>
#include <getopt.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config/settings.h"
#include "fault/keys.h"
#include "os/log.h"
#include "tool/common/exit_checks.h"
#include "tool/common/joined.h"
#include "tool/common/memory.h"
#include "util/base.h"

/* A row of all_options[]. To add an option, add a row there. */
struct option_spec {
	const char *name;
	/* What the help calls the value. NULL for a switch, whose value is "1" when it is given. */
	const char *value_name;
	unsigned groups;
	size_t store_offset; /* of the string in struct options that receives the value, or 0 */
	/* Checks or converts the value. It may be NULL. */
	int (*take)(struct options *options, const char *value, struct parse_error *why);
	const char *help;
};

/* Each of these fills in a row's `store_offset` and `take`. */
#define STORE(field) offsetof(struct options, field), NULL
#define STORE_AND_CHECK(field, check) offsetof(struct options, field), check
#define CALL(take) 0, take

/* What getopt_long() returns, besides a short option's letter. */
enum {
	GETOPT_END = -1,
	GETOPT_OPERAND = 1,
	GETOPT_FIRST_ROW = 256, /* a long option: this, plus its index in all_options[] */
};

enum {
	MAX_OPTIONS_IN_ONE_LIST = 12,
	HELP_NAME_WIDTH = 19, /* of the longest option, with its value's name */
};

struct format {
	const char *name;
};

const char *const verbatim_option_variables[VERBATIM_COUNT] = {
	[VERBATIM_FABRIC] = VARIABLE_FABRIC,
	[VERBATIM_LINK_LAYER] = VARIABLE_LINK_LAYER,
	[VERBATIM_DIRECT] = VARIABLE_DIRECT,
	[VERBATIM_SEED] = VARIABLE_SEED,
	[VERBATIM_STRICT] = VARIABLE_STRICT,
	[VERBATIM_EXPLAIN] = VARIABLE_EXPLAIN,
	[VERBATIM_CHECK] = VARIABLE_CHECK,
	[VERBATIM_LO_AS_NIC] = VARIABLE_LO_AS_NIC,
	[VERBATIM_TIME_SCALE] = VARIABLE_TIME_SCALE,
	[VERBATIM_LOG] = VARIABLE_LOG,
	[VERBATIM_LISTEN] = VARIABLE_LISTEN,
	[VERBATIM_PCAP] = VARIABLE_PCAP,
	[VERBATIM_REPORT] = VARIABLE_REPORT,
	[VERBATIM_EXPECT_EXIT] = VARIABLE_EXPECT_EXIT,
	[VERBATIM_REQUIRE_TRAFFIC] = VARIABLE_REQUIRE_TRAFFIC,
};

static int add_rule_source(struct options *options, const char *text, bool is_file)
{
	struct rule_source source = { text, is_file };

	APPEND(options->rule_sources, options->rule_source_count, source);
	return 0;
}

static int take_fault(struct options *options, const char *value, struct parse_error *why)
{
	return add_rule_source(options, value, false);
}

static int take_faults(struct options *options, const char *value, struct parse_error *why)
{
	return add_rule_source(options, value, true);
}

static int check_seed_value(struct options *options, const char *value, struct parse_error *why)
{
	uint64_t seed;

	return settings_parse_seed(value, &seed, why);
}

static int check_link_layer_value(struct options *options, const char *value,
                                  struct parse_error *why)
{
	bool is_infiniband;

	return settings_parse_link_layer(value, &is_infiniband, why);
}

static int check_direct_value(struct options *options, const char *value, struct parse_error *why)
{
	enum direct_mode mode;

	return settings_parse_direct(value, &mode, why);
}

static int check_time_scale_value(struct options *options, const char *value,
                                  struct parse_error *why)
{
	double scale;

	return settings_parse_time_scale(value, &scale, why);
}

static int check_expect_exit_value(struct options *options, const char *value,
                                   struct parse_error *why)
{
	int status;

	return exit_checks_parse_status(value, &status, why);
}

static int take_pid(struct options *options, const char *value, struct parse_error *why)
{
	uint64_t pid;

	if (!text_to_number(value, INT32_MAX, &pid) || pid == 0)
		return parse_error(why, "'%.64s' is not a process id", value);
	options->pid = (pid_t)pid;
	return 0;
}

static int take_json(struct options *options, const char *value, struct parse_error *why)
{
	options->json = true;
	return 0;
}

static int take_watch(struct options *options, const char *value, struct parse_error *why)
{
	options->watch = true;
	return 0;
}

static int take_device(struct options *options, const char *value, struct parse_error *why)
{
	joined_append(&options->named_devices, ';', value);
	return 0;
}

static int take_format(struct options *options, const char *value, struct parse_error *why)
{
	static const struct format formats[] = {
		[FORMAT_SHELL] = { "shell" },
		[FORMAT_PLAIN] = { "plain" },
	};
	const struct format *format = text_look_up(WORD_TABLE(formats), value, "format", why);

	if (!format)
		return EINVAL;
	options->format = (enum output_format)(format - formats);
	return 0;
}

static int take_kinds(struct options *options, const char *value, struct parse_error *why)
{
	joined_append(&options->kinds, ',', value);
	return 0;
}

static int take_judge(struct options *options, const char *value, struct parse_error *why)
{
	joined_append(&options->judged, ',', value);
	return 0;
}

static int take_server(struct options *options, const char *value, struct parse_error *why)
{
	APPEND(options->servers, options->server_count, value);
	return 0;
}

static int take_root(struct options *options, const char *value, struct parse_error *why)
{
	APPEND(options->roots, options->root_count, value);
	return 0;
}

static int take_module(struct options *options, const char *value, struct parse_error *why)
{
	APPEND(options->modules, options->module_count, value);
	return 0;
}

static int take_help(struct options *options, const char *value, struct parse_error *why)
{
	options->help = true;
	return 0;
}

static int take_version(struct options *options, const char *value, struct parse_error *why)
{
	options->version = true;
	return 0;
}

/*
 * Each row: name, value's name, groups, how to store it, help. Two rows may have the same name if
 * no command takes both.
 */
static const struct option_spec all_options[] = {
	{ "--server", "CMD", OPTIONS_EXPLORE, CALL(take_server),
	  "start this first in each run, wait until it listens, and stop it; repeatable" },
	{ "--wrong-exit", "LIST", OPTIONS_EXPLORE, STORE(for_explore[EXPLORE_WRONG_EXIT]),
	  "the exit statuses with which the test reports a wrong result, such as 3,10-20" },
	{ "--wrong-output", "REGEX", OPTIONS_EXPLORE, STORE(for_explore[EXPLORE_WRONG_OUTPUT]),
	  "a line of output with which the test reports a wrong result" },
	{ "--timeout", "TIME", OPTIONS_EXPLORE, STORE(for_explore[EXPLORE_TIMEOUT]),
	  "for one run; by default 2s plus three times a clean run" },
	{ "--budget", "TIME", OPTIONS_EXPLORE, STORE(for_explore[EXPLORE_BUDGET]),
	  "for all runs; the faults likeliest to find a bug come first" },
	{ "--kinds", "LIST", OPTIONS_EXPLORE, CALL(take_kinds),
	  "only these kinds of fault, such as device-fatal,verb-fail" },
	{ "--site", "TEXT", OPTIONS_EXPLORE, STORE(for_explore[EXPLORE_SITE]),
	  "only calls that come through this function, file or library" },
	{ "--shard", "K/N", OPTIONS_EXPLORE, STORE(for_explore[EXPLORE_SHARD]),
	  "only the Kth of N parts, for one of N machines" },
	{ "--state", "FILE", OPTIONS_EXPLORE, STORE(for_explore[EXPLORE_STATE]),
	  "carry on where the last exploration with this file stopped" },
	{ "--replay", "RULES", OPTIONS_EXPLORE, STORE(for_explore[EXPLORE_REPLAY]),
	  "try only these rules, as a finding gives them" },
	{ "--judge", "EXE", OPTIONS_EXPLORE, CALL(take_judge),
	  "only this program's failures count; repeatable" },
	{ "--known", "FILE", OPTIONS_EXPLORE, STORE(for_explore[EXPLORE_KNOWN]),
	  "accepted findings: an id a line, or an earlier --json" },
	{ "--must-recover", NULL, OPTIONS_EXPLORE, STORE(for_explore[EXPLORE_MUST_RECOVER]),
	  "the test must pass after a fault that has healed" },
	{ "--pedantic", NULL, OPTIONS_EXPLORE, STORE(for_explore[EXPLORE_PEDANTIC]),
	  "SIGPIPE, and an abort straight after the error, are findings too" },
	{ "--jobs", "N", OPTIONS_EXPLORE, STORE(for_explore[EXPLORE_JOBS]),
	  "runs at once, each in a network namespace of its own" },
	{ "--html", "FILE", OPTIONS_EXPLORE, STORE(for_explore[EXPLORE_HTML]),
	  "write the result there, as a page with a timeline for each finding" },
	{ "--json", "FILE", OPTIONS_EXPLORE, STORE(for_explore[EXPLORE_JSON]),
	  "write the result there, in JSON" },
	{ "--junit", "FILE", OPTIONS_EXPLORE, STORE(for_explore[EXPLORE_JUNIT]),
	  "write the result there, in JUnit's XML" },
	{ "--kernel", "DIR", OPTIONS_VM, STORE(for_vm[VM_KERNEL]),
	  "an unpacked kernel package, or a build tree" },
	{ "--root", "DIR", OPTIONS_VM, CALL(take_root),
	  "copy these files to the guest's /, which has busybox anyway; repeatable" },
	{ "--module", "NAME", OPTIONS_VM, CALL(take_module),
	  "load this module too, with those that it needs; repeatable" },
	{ "--append", "TEXT", OPTIONS_VM, STORE(for_vm[VM_APPEND]),
	  "add this to the kernel's command line" },
	{ "--console", "FILE", OPTIONS_VM, STORE(for_vm[VM_CONSOLE]),
	  "write the kernel's console there" },
	{ "--timeout", "TIME", OPTIONS_VM, STORE(for_vm[VM_TIMEOUT]),
	  "for the whole run; 10min by default" },
	{ "--stuck-after", "TIME", OPTIONS_VM, STORE(for_vm[VM_STUCK_AFTER]),
	  "a task that is blocked for this long fails the run; 35s by default" },
	{ "--cpus", "N", OPTIONS_VM, STORE(for_vm[VM_CPUS]),
	  "the guest's processors, which take turns on one of the host's; 1 by default" },
	{ "--memory", "MIB", OPTIONS_VM, STORE(for_vm[VM_MEMORY]),
	  "the guest's RAM; by default 512, and room for its files" },
	{ "--qemu", "PROGRAM", OPTIONS_VM, STORE(for_vm[VM_QEMU]),
	  "in place of qemu-system-x86_64" },
	{ "--fault", "RULE", OPTIONS_SETTINGS | OPTIONS_GUEST_DEVICE, CALL(take_fault),
	  "a fault, such as device-fatal,after=1000 or device-fatal,at=2s; repeatable" },
	{ "--faults", "FILE", OPTIONS_SETTINGS | OPTIONS_GUEST_DEVICE, CALL(take_faults),
	  "a file with a rule a line, and # comments; repeatable" },
	{ "--seed", "N", OPTIONS_SETTINGS | OPTIONS_DEVICES | OPTIONS_GUEST_DEVICE,
	  STORE_AND_CHECK(verbatim[VERBATIM_SEED], check_seed_value),
	  "make every random choice repeatable" },
	{ "--strict", NULL, OPTIONS_SETTINGS, STORE(verbatim[VERBATIM_STRICT]),
	  "behave as strictly as real hardware is allowed to" },
	{ "--explain", NULL, OPTIONS_SETTINGS | OPTIONS_GUEST_DEVICE,
	  STORE(verbatim[VERBATIM_EXPLAIN]),
	  "say why a request failed, a verb was refused or the program is stuck" },
	{ "--check", NULL, OPTIONS_SETTINGS, STORE(verbatim[VERBATIM_CHECK]),
	  "report misuse of the API, even where it happens to work" },
	{ "--time-scale", "F", OPTIONS_SETTINGS | OPTIONS_DEVICES | OPTIONS_GUEST_DEVICE,
	  STORE_AND_CHECK(verbatim[VERBATIM_TIME_SCALE], check_time_scale_value),
	  "multiply the wait for a peer that is gone or a lost packet, by 0.01 say" },
	{ "--expect-exit", "N", OPTIONS_SETTINGS | OPTIONS_GUEST_DEVICE,
	  STORE_AND_CHECK(verbatim[VERBATIM_EXPECT_EXIT], check_expect_exit_value),
	  "succeed only if the program exits with N, or for 'nonzero' fails" },
	{ "--require-traffic", NULL, OPTIONS_OUTCOME | OPTIONS_GUEST_DEVICE,
	  STORE(verbatim[VERBATIM_REQUIRE_TRAFFIC]), "fail if no work request was posted" },
	{ "--report", "FILE", OPTIONS_OUTCOME | OPTIONS_GUEST_DEVICE,
	  STORE(verbatim[VERBATIM_REPORT]),
	  "write a report of processes, work requests, faults and events, in JSON" },
	{ "--log", "FILE", OPTIONS_SETTINGS | OPTIONS_GUEST_DEVICE, STORE(verbatim[VERBATIM_LOG]),
	  "append our messages there, not to stderr; %p in a FILE is the pid" },
	{ "--pcap", "FILE", OPTIONS_SETTINGS | OPTIONS_GUEST_DEVICE, STORE(verbatim[VERBATIM_PCAP]),
	  "record every packet there, as RoCEv2" },
	{ "--listen", "ADDR", OPTIONS_SETTINGS, STORE(verbatim[VERBATIM_LISTEN]),
	  "speak RoCEv2 to other hosts at this address or interface, unauthenticated" },
	{ "--profile", "NAME", OPTIONS_SETTINGS | OPTIONS_DEVICES | OPTIONS_SYSFS, STORE(profile),
	  "be like an adapter of 'shadownic profiles', or a file of ibv_devinfo -v" },
	{ "--devices", "N", OPTIONS_SETTINGS | OPTIONS_DEVICES | OPTIONS_SYSFS, STORE(device_count),
	  "devices shadow0, shadow1, ...; 1 by default" },
	{ "--device", "SPEC", OPTIONS_SETTINGS | OPTIONS_DEVICES | OPTIONS_SYSFS, CALL(take_device),
	  "a named device: NAME[,addr=IP][,profile=P][,KEY=VALUE]...; repeatable" },
	{ "--device", "SPEC", OPTIONS_GUEST_DEVICE, CALL(take_device),
	  "the device's name on the fabric and its addresses: NAME[,addr=IP]...; 192.0.2.2 by "
	  "default" },
	{ "--link-layer", "KIND", OPTIONS_SETTINGS | OPTIONS_DEVICES | OPTIONS_SYSFS,
	  STORE_AND_CHECK(verbatim[VERBATIM_LINK_LAYER], check_link_layer_value),
	  "ethernet (the default); or infiniband, for programs that use LIDs and no GID" },
	{ "--lo-as-nic", NULL, OPTIONS_SETTINGS | OPTIONS_DEVICES,
	  STORE(verbatim[VERBATIM_LO_AS_NIC]),
	  "show lo to libfabric as an ordinary interface, which it needs on one host" },
	{ "--direct", "WHEN", OPTIONS_SETTINGS | OPTIONS_DEVICES,
	  STORE_AND_CHECK(verbatim[VERBATIM_DIRECT], check_direct_value),
	  "copy straight between processes: auto (the default), always or never" },
	{ "--fabric", "NAME", OPTIONS_FABRIC, STORE(verbatim[VERBATIM_FABRIC]),
	  "a separate fabric, for parallel jobs; with a slash, its folder" },
	{ "--format", "FORMAT", OPTIONS_FORMAT, CALL(take_format),
	  "shell (the default), for eval; or plain, NAME=VALUE with no quoting" },
	{ "--pid", "PID", OPTIONS_PID, CALL(take_pid), "only that process and its descendants" },
	{ "--json", NULL, OPTIONS_STATUS, CALL(take_json), "print JSON" },
	{ "--watch", NULL, OPTIONS_STATUS, CALL(take_watch), "print it again every second" },
	{ "--help", NULL, OPTIONS_COMMON, CALL(take_help), "print this help" },
	{ "--version", NULL, OPTIONS_COMMON, CALL(take_version), "print the version" },
};

/* What most people need. A command with many options lists these first, and apart. */
static const char *const usual_options[] = {
	"--server", "--wrong-exit", "--budget",  "--known",  "--html",    "--kernel", "--root",
	"--fault",  "--strict",     "--explain", "--report", "--profile", "--format",
};

/* Fills in a zeroed table for getopt_long() with the options of these groups. */
static void list_long_options(struct option *table, unsigned groups)
{
	for (size_t i = 0; i < ARRAY_SIZE(all_options); i++) {
		if (all_options[i].groups & groups)
			*table++ = (struct option){
				.name = all_options[i].name + strlen("--"),
				.has_arg =
					all_options[i].value_name ? required_argument : no_argument,
				.val = GETOPT_FIRST_ROW + (int)i,
			};
	}
}

/*
 * getopt_long() accepts abbreviations. We refuse them, because a script that used one would break
 * as soon as a new option began with the same letters.
 */
static bool is_spelled_in_full(const char *argument, const struct option_spec *option)
{
	size_t length = strcspn(argument, "=");

	return length == strlen(option->name) && strncmp(argument, option->name, length) == 0;
}

static int refuse_option(const char *argument)
{
	struct parse_error why;
	char name[64];

	(void)snprintf(name, sizeof(name), "%.*s", (int)strcspn(argument, "="), argument);

	/* This look-up ignores letter case, and treats '_' as '-'. */
	const struct option_spec *option =
		text_look_up(WORD_TABLE(all_options), name, "option", &why);

	if (!option)
		log_line("%s", why.text);
	else if (is_spelled_in_full(argument, option))
		log_line("%s is not an option of this command", name);
	else
		log_line("unknown option '%s'; the nearest is '%s'", name, option->name);
	return EINVAL;
}

static int store_value(struct options *options, const struct option_spec *option, const char *value,
                       struct parse_error *why)
{
	if (option->store_offset)
		memcpy((char *)options + option->store_offset, &value, sizeof(value));
	/* explore repeats these options in the command lines that it prints. */
	if (option->groups & OPTIONS_DEVICES) {
		APPEND(options->device_arguments, options->device_argument_count, option->name);
		if (option->value_name)
			APPEND(options->device_arguments, options->device_argument_count, value);
	}
	return option->take ? option->take(options, value, why) : 0;
}

/* `code` is what getopt_long() has just returned for the option in `argument`. */
static int take_long_option(struct options *options, int code, const char *argument)
{
	bool is_refused = code == '?' || code == ':';
	int row = (is_refused ? optopt : code) - GETOPT_FIRST_ROW;

	if (row < 0 || !is_spelled_in_full(argument, &all_options[row]))
		return refuse_option(argument);

	const struct option_spec *option = &all_options[row];
	const char *value = is_refused ? "" : option->value_name ? optarg : "1";
	/* In "--fabric -- cmd", getopt_long() takes "--" for the value. */
	bool is_next_option = !strchr(argument, '=') && strncmp(value, "--", 2) == 0;
	struct parse_error why;
	int error;

	if (is_refused && !option->value_name)
		error = parse_error(&why, "it takes no value");
	else if (!*value || is_next_option)
		error = parse_error(&why, "its value, %s, is missing", option->value_name);
	else
		error = store_value(options, option, value, &why);
	if (error)
		log_line("%s: %s", option->name, why.text);
	return error;
}

int options_parse(struct options *options, unsigned groups, int argc, char **argv)
{
	struct option long_options[ARRAY_SIZE(all_options) + 1] = { 0 };
	bool runs_program = groups & (OPTIONS_SETTINGS | OPTIONS_EXPLORE | OPTIONS_GUEST_DEVICE);
	/* '+' stops at the first operand, '-' returns each in turn, and ':' silences getopt. */
	const char *short_options = runs_program ? "+:h" : "-:h";
	char **next_operand = options->operands = argv + 1;

	list_long_options(long_options, groups | OPTIONS_COMMON);
	optind = 0; /* getopt_long() then starts afresh, at 1 */
	for (;;) {
		const char *argument = argv[optind ? optind : 1];
		int code = getopt_long(argc, argv, short_options, long_options, NULL);

		if (code == GETOPT_END)
			break;
		if (code == GETOPT_OPERAND)
			*next_operand++ = optarg;
		else if (code == 'h')
			options->help = true;
		else if (take_long_option(options, code, argument))
			return EINVAL;
	}
	for (int i = optind; i < argc; i++)
		*next_operand++ = argv[i];
	*next_operand = NULL;
	return 0;
}

const char *options_value(const struct options *options, enum verbatim_option which)
{
	return options->verbatim[which] ? options->verbatim[which]
	                                : getenv_nonempty(verbatim_option_variables[which]);
}

int options_read_time(const char *option, const char *text, uint64_t *ns)
{
	struct fault_value value = { 0 };
	struct parse_error why;
	char word[64];

	if (!text)
		return 0;
	(void)snprintf(word, sizeof(word), "%.40s%s", text,
	               text[strspn(text, "0123456789.")] ? "" : "s");
	if (fault_key_parse(&fault_keys[KEY_FOR], word, &value, &why) == 0) {
		*ns = value.number;
		return 0;
	}
	log_line("%s takes a time above 0 in ms, s or min, such as 2s, not '%.64s'", option, text);
	return EINVAL;
}

void options_free(struct options *options)
{
	free(options->named_devices);
	free(options->rule_sources);
	free(options->kinds);
	free(options->judged);
	free(options->servers);
	free(options->roots);
	free(options->modules);
	free(options->device_arguments);
}

static bool is_usual(const struct option_spec *option)
{
	for (size_t i = 0; i < ARRAY_SIZE(usual_options); i++) {
		if (strcmp(option->name, usual_options[i]) == 0)
			return true;
	}
	return false;
}

static void print_option(const struct option_spec *option)
{
	printf("  %s %-*s %s\n", option->name, HELP_NAME_WIDTH - (int)strlen(option->name),
	       option->value_name ? option->value_name : "", option->help);
}

void options_print_help(unsigned groups)
{
	const struct option_spec *taken[ARRAY_SIZE(all_options)];
	size_t count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(all_options); i++) {
		if (all_options[i].groups & (groups | OPTIONS_COMMON))
			taken[count++] = &all_options[i];
	}

	bool is_split = count > MAX_OPTIONS_IN_ONE_LIST;

	printf("Options:\n");
	for (size_t i = 0; i < count; i++) {
		if (!is_split || is_usual(taken[i]))
			print_option(taken[i]);
	}
	if (!is_split)
		return;
	printf("\nMore options:\n");
	for (size_t i = 0; i < count; i++) {
		if (!is_usual(taken[i]))
			print_option(taken[i]);
	}
}
