#include "cli/options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/joined.h"
#include "util/base.h"
#include "util/log.h"

struct option {
	const char *name;
	const char *value; /* what the help calls it; NULL if it takes none */
	enum option_group group;
	int (*take)(struct options *options, const char *value, struct complaint *why);
	const char *help;
};

struct format {
	const char *name;
};

static int take_fault(struct options *options, const char *value, struct complaint *why)
{
	unsigned before = options->faults.count;
	int error = fault_rule_list_parse(&options->faults, value, why);

	if (!error && options->faults.count == before)
		return complain(why, "the rule is empty");
	return error;
}

static int take_devices(struct options *options, const char *value, struct complaint *why)
{
	options->device_count = value;
	return 0;
}

static int take_device(struct options *options, const char *value, struct complaint *why)
{
	joined_append(&options->named_devices, ';', value);
	return 0;
}

static int take_fabric(struct options *options, const char *value, struct complaint *why)
{
	options->fabric = value;
	return 0;
}

static int take_format(struct options *options, const char *value, struct complaint *why)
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

static int take_help(struct options *options, const char *value, struct complaint *why)
{
	options->help = true;
	return 0;
}

static int take_version(struct options *options, const char *value, struct complaint *why)
{
	options->version = true;
	return 0;
}

static const struct option all_options[] = {
	{ "--fault", "RULE", OPTIONS_SETTINGS, take_fault,
	  "a fault, such as device-fatal,after=1000 or device-fatal,at=2s; repeatable" },
	{ "--devices", "N", OPTIONS_SETTINGS, take_devices,
	  "devices shadow0, shadow1, ...; 1 by default" },
	{ "--device", "SPEC", OPTIONS_SETTINGS, take_device,
	  "a device of your own naming: NAME[,netdev=IF][,addr=IP]...; repeatable" },
	{ "--fabric", "NAME", OPTIONS_SETTINGS, take_fabric,
	  "a separate fabric, for parallel jobs; with a slash, its folder" },
	{ "--format", "FORMAT", OPTIONS_FORMAT, take_format,
	  "shell (the default), for eval; or plain, NAME=VALUE with no quoting" },
	{ "--help", NULL, OPTIONS_COMMON, take_help, "print this help" },
	{ "--version", NULL, OPTIONS_COMMON, take_version, "print the version" },
};

static const struct option *find_option(const char *argument, unsigned groups)
{
	struct complaint why;
	char name[64];

	(void)snprintf(name, sizeof(name), "%.*s", (int)strcspn(argument, "="), argument);

	const struct option *option = text_look_up(
		WORD_TABLE(all_options), strcmp(name, "-h") == 0 ? "--help" : name, "option", &why);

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
	struct complaint why;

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
		error = option->take(options, value, &why);
	if (error)
		log_line("%s: %s", option->name, why.text);
	return error;
}

int options_parse(struct options *options, unsigned groups, char **arguments)
{
	int error = 0;

	options->operands = arguments;
	while (!error && *options->operands && **options->operands == '-') {
		if (strcmp(*options->operands, "--") == 0) {
			options->operands++;
			break;
		}
		error = take_option(options, groups | OPTIONS_COMMON);
	}
	return error;
}

void options_free(struct options *options)
{
	free(options->named_devices);
	fault_rule_list_free(&options->faults);
}

void options_print_help(unsigned groups)
{
	printf("Options:\n");
	for (size_t i = 0; i < ARRAY_SIZE(all_options); i++) {
		const struct option *option = &all_options[i];

		if (option->group & (groups | OPTIONS_COMMON))
			printf("  %s %-*s %s\n", option->name, 15 - (int)strlen(option->name),
			       option->value ? option->value : "", option->help);
	}
}
