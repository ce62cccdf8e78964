#include "cli/environment.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/joined.h"
#include "cli/library.h"
#include "fabric/folder.h"
#include "util/log.h"
#include "util/settings.h"

int environment_set(const char *name, const char *value)
{
	if (setenv(name, value, 1) == 0)
		return 0;
	log_line("cannot set %s: out of memory", name);
	return ENOMEM;
}

/* An inherited variable is emptied, not removed, so that `env` prints a line to override it. */
static int set_or_clear(const char *name, const char *value)
{
	return value || getenv(name) ? environment_set(name, value ? value : "") : 0;
}

static int apply_devices(const struct options *options)
{
	struct settings settings;
	struct complaint why;

	if (!options->device_count && !options->named_devices)
		return settings_of_process() ? 0 : EINVAL;

	int error = settings_parse_devices(&settings, options->device_count, options->named_devices,
	                                   &why);

	if (error)
		log_line("%s", why.text);
	if (!error)
		error = set_or_clear(VARIABLE_DEVICES, options->device_count);
	if (!error)
		error = set_or_clear(VARIABLE_DEVICE, options->named_devices);
	return error;
}

static int apply_faults(struct environment *environment, const struct options *options)
{
	struct fault_rule_list *faults = &environment->faults;
	const char *inherited = settings_variable(VARIABLE_FAULT);
	struct complaint why;
	char *text = NULL;
	int error = inherited ? fault_rule_list_parse(faults, inherited, &why) : 0;

	environment->inherited_faults = faults->count;
	for (unsigned i = 0; !error && i < options->faults.count; i++)
		error = fault_rule_list_parse(faults, options->faults.rules[i].text, &why);
	if (error) {
		log_line(VARIABLE_FAULT ": %s", why.text);
		return error;
	}
	for (unsigned i = 0; i < faults->count; i++)
		joined_append(&text, ';', faults->rules[i].text);
	error = set_or_clear(VARIABLE_FAULT, text);
	free(text);
	return error;
}

static int apply_fabric(struct environment *environment, const struct options *options)
{
	const char *name = options->fabric ? options->fabric : settings_variable(VARIABLE_FABRIC);
	int error = fabric_folder(name, environment->fabric_folder);

	if (error || !name)
		return error;
	/* A relative path would lead elsewhere once the program changes its directory. */
	return environment_set(VARIABLE_FABRIC,
	                       strchr(name, '/') ? environment->fabric_folder : name);
}

/* Ours goes last: a sanitizer must come first, and a tracer of verbs must come before us. */
static int apply_preload(void)
{
	const char *inherited = settings_variable("LD_PRELOAD");
	char library[PATH_MAX];
	char *copy = NULL;
	char *list = NULL;
	int error = library_find(library);

	if (error)
		return error;
	joined_append(&copy, ':', inherited ? inherited : "");
	for (char *rest = copy, *entry; (entry = strsep(&rest, ": "));) {
		if (*entry && !library_is_ours(entry))
			joined_append(&list, ':', entry);
	}
	joined_append(&list, ':', library);
	error = environment_set("LD_PRELOAD", list);
	free(list);
	free(copy);
	return error;
}

int environment_apply(struct environment *environment, const struct options *options)
{
	int error = apply_devices(options);

	if (!error)
		error = apply_faults(environment, options);
	if (!error)
		error = apply_fabric(environment, options);
	if (!error)
		error = apply_preload();
	return error;
}

void environment_free(struct environment *environment)
{
	fault_rule_list_free(&environment->faults);
}
