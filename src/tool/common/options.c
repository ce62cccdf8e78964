#include "tool/common/options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config/settings.h"
#include "os/log.h"
#include "tool/common/exit_checks.h"
#include "tool/common/joined.h"
#include "tool/common/memory.h"
#include "util/base.h"

struct option {
	const char *name;
	const char *value; /* what the help calls it; NULL if it takes none, and then it gets "1" */
	unsigned group;
	int (*take)(struct options *options, const char *value, struct parse_error *why);
	const char *help;
};

struct format {
	const char *name;
};

const char *const plain_variables[PLAIN_COUNT] = {
	[PLAIN_FABRIC] = VARIABLE_FABRIC,
	[PLAIN_LINK_LAYER] = VARIABLE_LINK_LAYER,
	[PLAIN_DIRECT] = VARIABLE_DIRECT,
	[PLAIN_SEED] = VARIABLE_SEED,
	[PLAIN_STRICT] = VARIABLE_STRICT,
	[PLAIN_EXPLAIN] = VARIABLE_EXPLAIN,
	[PLAIN_CHECK] = VARIABLE_CHECK,
	[PLAIN_LO_AS_NIC] = VARIABLE_LO_AS_NIC,
	[PLAIN_TIME_SCALE] = VARIABLE_TIME_SCALE,
	[PLAIN_LOG] = VARIABLE_LOG,
	[PLAIN_LISTEN] = VARIABLE_LISTEN,
	[PLAIN_PCAP] = VARIABLE_PCAP,
	[PLAIN_REPORT] = VARIABLE_REPORT,
	[PLAIN_EXPECT_EXIT] = VARIABLE_EXPECT_EXIT,
	[PLAIN_REQUIRE_TRAFFIC] = VARIABLE_REQUIRE_TRAFFIC,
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

static int take_seed(struct options *options, const char *value, struct parse_error *why)
{
	uint64_t seed;

	options->plain[PLAIN_SEED] = value;
	return settings_parse_seed(value, &seed, why);
}

static int take_link_layer(struct options *options, const char *value, struct parse_error *why)
{
	bool is_infiniband;

	options->plain[PLAIN_LINK_LAYER] = value;
	return settings_parse_link_layer(value, &is_infiniband, why);
}

static int take_direct(struct options *options, const char *value, struct parse_error *why)
{
	enum direct_mode mode;

	options->plain[PLAIN_DIRECT] = value;
	return settings_parse_direct(value, &mode, why);
}

static int take_time_scale(struct options *options, const char *value, struct parse_error *why)
{
	double scale;

	options->plain[PLAIN_TIME_SCALE] = value;
	return settings_parse_time_scale(value, &scale, why);
}

static int take_expect_exit(struct options *options, const char *value, struct parse_error *why)
{
	int status;

	options->plain[PLAIN_EXPECT_EXIT] = value;
	return demands_parse_exit(value, &status, why);
}

static int take_pid(struct options *options, const char *value, struct parse_error *why)
{
	uint64_t pid;

	if (!text_to_number(value, INT32_MAX, &pid) || pid == 0)
		return complain(why, "'%.64s' is not a process id", value);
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

static int take_devices(struct options *options, const char *value, struct parse_error *why)
{
	options->device_count = value;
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

#define TAKE_PLAIN(name, which)                                                              \
	static int name(struct options *options, const char *value, struct parse_error *why) \
	{                                                                                    \
		options->plain[which] = value;                                               \
		return 0;                                                                    \
	}

TAKE_PLAIN(take_strict, PLAIN_STRICT)
TAKE_PLAIN(take_log, PLAIN_LOG)
TAKE_PLAIN(take_listen, PLAIN_LISTEN)
TAKE_PLAIN(take_pcap, PLAIN_PCAP)
TAKE_PLAIN(take_report, PLAIN_REPORT)
TAKE_PLAIN(take_require_traffic, PLAIN_REQUIRE_TRAFFIC)
TAKE_PLAIN(take_fabric, PLAIN_FABRIC)
TAKE_PLAIN(take_explain, PLAIN_EXPLAIN)
TAKE_PLAIN(take_check, PLAIN_CHECK)
TAKE_PLAIN(take_lo_as_nic, PLAIN_LO_AS_NIC)

#define TAKE_FOR_EXPLORE(name, which)                                                        \
	static int name(struct options *options, const char *value, struct parse_error *why) \
	{                                                                                    \
		options->for_explore[which] = value;                                         \
		return 0;                                                                    \
	}

TAKE_FOR_EXPLORE(take_timeout, EXPLORE_TIMEOUT)
TAKE_FOR_EXPLORE(take_budget, EXPLORE_BUDGET)
TAKE_FOR_EXPLORE(take_jobs, EXPLORE_JOBS)
TAKE_FOR_EXPLORE(take_pedantic, EXPLORE_PEDANTIC)
TAKE_FOR_EXPLORE(take_known, EXPLORE_KNOWN)
TAKE_FOR_EXPLORE(take_json_file, EXPLORE_JSON)
TAKE_FOR_EXPLORE(take_junit, EXPLORE_JUNIT)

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

static const struct option all_options[] = {
	{ "--timeout", "TIME", OPTIONS_EXPLORE, take_timeout,
	  "for one run; by default 2s plus three times a clean run" },
	{ "--budget", "TIME", OPTIONS_EXPLORE, take_budget,
	  "for the whole; the most telling faults come first" },
	{ "--kinds", "LIST", OPTIONS_EXPLORE, take_kinds,
	  "only these kinds of fault, such as device-fatal,verb-fail" },
	{ "--judge", "EXE", OPTIONS_EXPLORE, take_judge,
	  "only this program's failures count; repeatable" },
	{ "--known", "FILE", OPTIONS_EXPLORE, take_known,
	  "accepted findings: an id a line, or an earlier --json" },
	{ "--pedantic", NULL, OPTIONS_EXPLORE, take_pedantic,
	  "SIGPIPE, and an abort straight after the error, are findings too" },
	{ "--jobs", "N", OPTIONS_EXPLORE, take_jobs,
	  "runs at once, each in a network namespace of its own" },
	{ "--json", "FILE", OPTIONS_EXPLORE, take_json_file, "write the result there, in JSON" },
	{ "--junit", "FILE", OPTIONS_EXPLORE, take_junit,
	  "write the result there, in JUnit's XML" },
	{ "--fault", "RULE", OPTIONS_SETTINGS, take_fault,
	  "a fault, such as device-fatal,after=1000 or device-fatal,at=2s; repeatable" },
	{ "--faults", "FILE", OPTIONS_SETTINGS, take_faults,
	  "a file with a rule a line, and # comments; repeatable" },
	{ "--seed", "N", OPTIONS_SETTINGS | OPTIONS_DEVICES, take_seed, "fix every random choice" },
	{ "--strict", NULL, OPTIONS_SETTINGS, take_strict,
	  "be as unkind as hardware may legally be" },
	{ "--explain", NULL, OPTIONS_SETTINGS, take_explain,
	  "say why a request failed, a verb was refused or the program is stuck" },
	{ "--check", NULL, OPTIONS_SETTINGS, take_check, "report misuse that works by luck" },
	{ "--time-scale", "F", OPTIONS_SETTINGS | OPTIONS_DEVICES, take_time_scale,
	  "multiply the wait for a peer that is known to be gone, by 0.01 say" },
	{ "--expect-exit", "N", OPTIONS_SETTINGS, take_expect_exit,
	  "succeed only if the program exits with N, or for 'nonzero' fails" },
	{ "--require-traffic", NULL, OPTIONS_OUTCOME, take_require_traffic,
	  "fail if no work request was posted" },
	{ "--report", "FILE", OPTIONS_OUTCOME, take_report,
	  "write an account of processes, work requests, faults and events, in JSON" },
	{ "--log", "FILE", OPTIONS_SETTINGS, take_log,
	  "append our messages there, not to stderr; %p in a FILE is the pid" },
	{ "--pcap", "FILE", OPTIONS_SETTINGS, take_pcap, "record every packet there, as RoCEv2" },
	{ "--listen", "ADDR", OPTIONS_SETTINGS, take_listen,
	  "speak RoCEv2 to other hosts at this address or interface; it has no authentication" },
	{ "--devices", "N", OPTIONS_SETTINGS | OPTIONS_DEVICES, take_devices,
	  "devices shadow0, shadow1, ...; 1 by default" },
	{ "--device", "SPEC", OPTIONS_SETTINGS | OPTIONS_DEVICES, take_device,
	  "a device of your own naming: NAME[,netdev=IF][,addr=IP]...; repeatable" },
	{ "--link-layer", "KIND", OPTIONS_SETTINGS | OPTIONS_DEVICES, take_link_layer,
	  "ethernet (the default); or infiniband, for programs that use LIDs and no GID" },
	{ "--lo-as-nic", NULL, OPTIONS_SETTINGS | OPTIONS_DEVICES, take_lo_as_nic,
	  "show lo to libfabric as an ordinary interface, which it needs on one host" },
	{ "--direct", "WHEN", OPTIONS_SETTINGS | OPTIONS_DEVICES, take_direct,
	  "copy WRITEs and READs straight between processes: auto (the default), always or never" },
	{ "--fabric", "NAME", OPTIONS_FABRIC, take_fabric,
	  "a separate fabric, for parallel jobs; with a slash, its folder" },
	{ "--format", "FORMAT", OPTIONS_FORMAT, take_format,
	  "shell (the default), for eval; or plain, NAME=VALUE with no quoting" },
	{ "--pid", "PID", OPTIONS_PID, take_pid, "only that process and its descendants" },
	{ "--json", NULL, OPTIONS_STATUS, take_json, "print JSON" },
	{ "--watch", NULL, OPTIONS_STATUS, take_watch, "print it anew every second" },
	{ "--help", NULL, OPTIONS_COMMON, take_help, "print this help" },
	{ "--version", NULL, OPTIONS_COMMON, take_version, "print the version" },
};

static const struct option *find_option(const char *argument, unsigned groups)
{
	struct parse_error why;
	char name[64];

	(void)snprintf(name, sizeof(name), "%.*s", (int)strcspn(argument, "="), argument);

	const struct option *option = text_look_up(
		WORD_TABLE(all_options), strcmp(name, "-h") == 0 ? "--help" : name, "option", &why);

	/* A name may mean something else to another command. */
	for (size_t i = 0; option && i < ARRAY_SIZE(all_options); i++) {
		if ((all_options[i].group & groups) &&
		    strcmp(all_options[i].name, option->name) == 0)
			option = &all_options[i];
	}
	if (!option) {
		log_line("%s", why.text);
	} else if (!(option->group & groups)) {
		log_line("%s is not an option of this command", option->name);
		option = NULL;
	}
	return option;
}

/* Takes the option at `options->operands`, with its value, and moves past them. */
static int take_option(struct options *options, unsigned groups)
{
	const char *argument = *options->operands++;
	const struct option *option = find_option(argument, groups);
	const char *value = strchr(argument, '=');
	struct parse_error why;

	if (!option)
		return EINVAL;
	if (value)
		value++;
	else if (option->value && *options->operands && strncmp(*options->operands, "--", 2) != 0)
		value = *options->operands++;

	int error;

	if (option->value && (!value || !*value))
		error = complain(&why, "its value, %s, is missing", option->value);
	else if (!option->value && value)
		error = complain(&why, "it takes no value");
	else
		error = option->take(options, value ? value : "1", &why);
	if (error)
		log_line("%s: %s", option->name, why.text);
	if (option->group & OPTIONS_DEVICES) {
		APPEND(options->device_words, options->device_word_count, option->name);
		if (value)
			APPEND(options->device_words, options->device_word_count, value);
	}
	return error;
}

/* The operands are gathered at the front of `arguments`. */
int options_parse(struct options *options, unsigned groups, char **arguments)
{
	char **gathered = arguments;
	bool wants_options = true;
	int error = 0;

	options->operands = arguments;
	while (!error && *options->operands) {
		if (!wants_options || **options->operands != '-') {
			*gathered++ = *options->operands++;
			wants_options &= !(groups & (OPTIONS_SETTINGS | OPTIONS_EXPLORE));
		} else if (strcmp(*options->operands, "--") == 0) {
			options->operands++;
			wants_options = false;
		} else {
			error = take_option(options, groups | OPTIONS_COMMON);
		}
	}
	*gathered = NULL;
	options->operands = arguments;
	return error;
}

const char *options_value(const struct options *options, enum plain_option which)
{
	return options->plain[which] ? options->plain[which]
	                             : settings_variable(plain_variables[which]);
}

void options_free(struct options *options)
{
	free(options->named_devices);
	free(options->rule_sources);
	free(options->kinds);
	free(options->judged);
	free(options->device_words);
}

void options_print_help(unsigned groups)
{
	printf("Options:\n");
	for (size_t i = 0; i < ARRAY_SIZE(all_options); i++) {
		const struct option *option = &all_options[i];

		if (option->group & (groups | OPTIONS_COMMON))
			printf("  %s %-*s %s\n", option->name, 17 - (int)strlen(option->name),
			       option->value ? option->value : "", option->help);
	}
}
