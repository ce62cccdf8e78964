/*
 * Checks the options, and sets the environment variables that pass them on to the library.
 *
 * It also enters the fault rules in the run stats, the shared folder in which processes count their
 * firings, so that this command can check that each one fired. Runs may nest, and a rule is checked
 * only by the run that set it.
 */
#include "tool/common/environment.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fabric/folder.h"
#include "link/capture.h"
#include "link/udp/udp.h"
#include "os/log.h"
#include "os/self.h"
#include "tool/common/joined.h"
#include "tool/common/library.h"
#include "tool/common/profile.h"
#include "util/random.h"

enum {
	MAX_RULES_IN_VARIABLE = 64 << 10 /* bytes; half of Linux's limit for a variable */
};

int environment_set(const char *name, const char *value)
{
	if (setenv(name, value, 1) == 0)
		return 0;
	log_line("cannot set %s: out of memory", name);
	return ENOMEM;
}

/*
 * An inherited variable is emptied, not removed, so that `shadownic env` prints NAME='' and clears
 * it in the user's shell.
 */
static int set_or_clear(const char *name, const char *value)
{
	return value || getenv(name) ? environment_set(name, value ? value : "") : 0;
}

/* Sets the variable to what `resolve` makes of the option's value, or else of its own. */
static int resolve_variable(const char *variable, const char *option,
                            char *(*resolve)(const char *))
{
	const char *value = option ? option : getenv_nonempty(variable);

	if (!value)
		return 0;

	char *resolved = resolve(value);
	int error = resolved ? environment_set(variable, resolved) : EINVAL;

	free(resolved);
	return error;
}

/* Checks the options here, so that an error is not blamed on a variable. */
static int check_devices(const struct options *options)
{
	const char *profile = getenv_nonempty(VARIABLE_PROFILE);
	struct adapter adapter = default_adapter;
	struct settings settings;
	struct parse_error why;

	/* settings_read() reports a bad profile. */
	if (profile && adapter_parse(&adapter, profile, &why))
		return 0;
	if (!settings_parse_devices(&settings, &adapter, options->device_count,
	                            getenv_nonempty(VARIABLE_NAMED_DEVICES), &why))
		return 0;
	log_line("%s", why.text);
	return EINVAL;
}

static int apply_devices(const struct options *options)
{
	bool is_given = options->device_count || options->named_devices;
	int error = resolve_variable(VARIABLE_PROFILE, options->profile, profile_resolve);

	if (!error && is_given)
		error = set_or_clear(VARIABLE_DEVICE_COUNT, options->device_count);
	if (!error && is_given)
		error = set_or_clear(VARIABLE_NAMED_DEVICES, options->named_devices);
	if (!error)
		error = resolve_variable(VARIABLE_NAMED_DEVICES, NULL, profile_resolve_devices);
	return !error && is_given ? check_devices(options) : error;
}

static int add_source(struct fault_rule_list *faults, const struct rule_source *source)
{
	unsigned before = faults->count;
	struct parse_error why;
	int error = source->is_file ? fault_rule_list_read(faults, source->text, &why)
	                            : fault_rule_list_parse(faults, source->text, &why);

	if (!error && faults->count == before && source->is_file)
		log_line("%s holds no rule", source->text);
	else if (!error && faults->count == before)
		error = parse_error(&why, "the rule is empty");
	if (error)
		log_line("%s%s", source->is_file ? "" : "--fault: ", why.text);
	return error;
}

bool must_check_rule_fires(const struct environment *environment, unsigned index)
{
	return index >= environment->inherited_faults ||
	       !run_stats_set_checks_rule(&environment->enclosing_runs,
	                                  environment->faults.rules[index].text);
}

static int gather_faults(struct environment *environment, const struct options *options)
{
	struct fault_rule_list *faults = &environment->faults;
	struct parse_error why;
	int error = fault_rule_list_read_environment(faults, &why);

	if (error)
		log_line("%s", why.text);
	environment->inherited_faults = faults->count;
	/* A rule of an outer run may name a device that we have replaced. */
	for (unsigned i = 0; !error && i < faults->count; i++) {
		if (must_check_rule_fires(environment, i))
			error = fault_rule_resolve_device(&faults->rules[i], &environment->settings,
			                                  &why);
		if (error)
			log_line(VARIABLE_FAULT_RULES " or " VARIABLE_FAULT_FILES ": %s", why.text);
	}
	faults->settings = &environment->settings;
	for (unsigned i = 0; !error && i < options->rule_source_count; i++)
		error = add_source(faults, &options->rule_sources[i]);
	return error;
}

/* The file is named after a hash of its text, so that runs with the same rules share it. */
static int write_rules(const char *folder, const char *text, char path[PATH_MAX])
{
	char draft[PATH_MAX];
	size_t length = strlen(text);

	if (length > FAULT_MAX_TEXT) {
		log_line("more than 1 MiB of rules");
		return E2BIG;
	}
	errno = ENAMETOOLONG;
	if (!format_path(path, "%s/rules-%016" PRIx64, folder, text_hash(text, length)) &&
	    !format_path(draft, "%s.XXXXXX", path)) {
		int fd = mkostemp(draft, O_CLOEXEC);

		if (fd >= 0 && dprintf(fd, "%s", text) >= 0 && close(fd) == 0 &&
		    rename(draft, path) == 0)
			return 0;
	}
	log_line("cannot write the rules in %s: %s", folder, strerror(errno));
	unlink(draft);
	return EIO;
}

static int apply_faults(const struct environment *environment)
{
	char path[PATH_MAX];
	char *text = NULL;

	for (unsigned i = 0; i < environment->faults.count; i++)
		joined_append(&text, ';', environment->faults.rules[i].text);

	bool needs_file = text && strlen(text) > MAX_RULES_IN_VARIABLE;
	int error = needs_file ? write_rules(environment->fabric_folder, text, path) : 0;

	if (!error)
		error = set_or_clear(VARIABLE_FAULT_RULES, needs_file ? NULL : text);
	if (!error)
		error = set_or_clear(VARIABLE_FAULT_FILES, needs_file ? path : NULL);
	free(text);
	return error;
}

static int apply_seed(struct environment *environment)
{
	struct settings *settings = &environment->settings;
	char text[24];

	if (settings->has_seed || !fault_rule_list_is_random(&environment->faults))
		return 0;
	settings->has_seed = true;
	settings->seed = (uint32_t)random_unseeded();
	(void)snprintf(text, sizeof(text), "%" PRIu64, settings->seed);
	return environment_set(VARIABLE_SEED, text);
}

void environment_print_seed(const struct environment *environment)
{
	for (unsigned i = 0; i < environment->faults.count; i++) {
		if (must_check_rule_fires(environment, i) &&
		    fault_rule_is_random(&environment->faults.rules[i])) {
			log_line("seed %" PRIu64 " (--seed repeats it)",
			         environment->settings.seed);
			return;
		}
	}
}

static int apply_fabric(struct environment *environment)
{
	const char *name = getenv_nonempty(VARIABLE_FABRIC);
	int error = fabric_folder(name, environment->fabric_folder);

	/* A relative path would lead elsewhere once the program changes its directory. */
	if (error || !name || !strchr(name, '/'))
		return error;
	return environment_set(VARIABLE_FABRIC, environment->fabric_folder);
}

/* Checks without creating the file, since %p will expand to the program's pid, and not to ours. */
static int check_writable(const char *pattern)
{
	char path[PATH_MAX];

	if (!self_expand_path(pattern, path))
		return ENAMETOOLONG;
	if (strchr(path, '\n'))
		return EINVAL;

	int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (fd >= 0) {
		close(fd);
		return EISDIR;
	}
	if (eaccess(path, W_OK) == 0 ||
	    (errno == ENOENT && eaccess(dirname(path), W_OK | X_OK) == 0))
		return 0;
	return errno;
}

/* Makes the path in a variable absolute, in case the program changes its directory. */
static int apply_file(const char *variable)
{
	const char *pattern = getenv_nonempty(variable);
	char folder[PATH_MAX] = "";
	char escaped[2 * PATH_MAX];
	char absolute[PATH_MAX];
	size_t length = 0;

	if (!pattern)
		return 0;

	int error = *pattern == '/' || getcwd(folder, sizeof(folder)) ? 0 : errno;

	for (const char *letter = folder; !error && *letter; letter++) {
		if (*letter == '%')
			escaped[length++] = '%';
		escaped[length++] = *letter;
	}
	if (!error)
		error = format_path(absolute, "%.*s%s%s", (int)length, escaped, length ? "/" : "",
		                    pattern);
	if (!error)
		error = check_writable(absolute);
	if (error)
		log_line("cannot write %.512s: %s", pattern, strerror(error));
	return error ? error : environment_set(variable, absolute);
}

/* Empties the --pcap file, unless this run is nested and adds to the outer run's capture. */
static int apply_capture(struct environment *environment, const struct options *options)
{
	int error = apply_file(VARIABLE_PCAP);
	const char *pattern = environment->settings.pcap = getenv_nonempty(VARIABLE_PCAP);
	bool starts_new_capture =
		options->verbatim[VERBATIM_PCAP] || !getenv_nonempty(VARIABLE_RUN_STATS);
	char path[PATH_MAX];

	if (error || !pattern || !starts_new_capture || strstr(pattern, "%p") ||
	    !self_expand_path(pattern, path))
		return error;
	return capture_truncate(path);
}

/*
 * Our library goes last in LD_PRELOAD: a sanitizer must come first, and a library that traces verbs
 * must come before ours.
 */
static int apply_preload(void)
{
	const char *inherited = getenv_nonempty("LD_PRELOAD");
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

/*
 * gcc's ASan refuses to start behind a preloaded library. The library turns that check off itself,
 * but not in a program that defines __asan_default_options().
 */
static int apply_asan_options(void)
{
	const char *inherited = getenv_nonempty("ASAN_OPTIONS");
	char *list = NULL;

	if (inherited && strstr(inherited, "verify_asan_link_order"))
		return 0;
	if (inherited)
		joined_append(&list, ':', inherited);
	joined_append(&list, ':', "verify_asan_link_order=0");

	int error = environment_set("ASAN_OPTIONS", list);

	free(list);
	return error;
}

int environment_apply(struct environment *environment, const struct options *options)
{
	int error = apply_devices(options);

	for (unsigned i = 0; !error && i < VERBATIM_COUNT; i++)
		error = options->verbatim[i] ? environment_set(verbatim_option_variables[i],
		                                               options->verbatim[i])
		                             : 0;
	run_stats_set_open(&environment->enclosing_runs);
	if (!error)
		error = settings_read(&environment->settings);
	if (!error)
		error = gather_faults(environment, options);
	if (!error)
		error = apply_file(VARIABLE_LOG);
	if (!error)
		error = apply_file(VARIABLE_REPORT);
	if (!error)
		error = apply_fabric(environment);
	if (!error && environment->settings.udp_device)
		error = udp_check_port(environment->fabric_folder,
		                       &environment->settings.udp_device->gids[0]);
	if (!error)
		error = apply_capture(environment, options);
	if (!error)
		error = apply_faults(environment);
	if (!error)
		error = apply_seed(environment);
	if (!error)
		error = apply_preload();
	if (!error)
		error = apply_asan_options();
	return error;
}

/* Resets the rule's firings, so that those of an earlier job on the same fabric do not count. */
static int add_required_rule(const struct run_stats *run_stats, const struct fault_rule *rule)
{
	struct run_stats_rule *tally = run_stats_add_rule(run_stats, rule->text, ORIGIN_SETTINGS);
	uint32_t mpi_rank;

	if (!tally) {
		log_line("no room for another rule in %s", run_stats->path);
		return ENOSPC;
	}
	tally->firings = 0;
	tally->flags = run_stats_required_flags(rule->optional, rule->has_rank);
	if (rule->has_rank && settings_mpi_rank(&mpi_rank) && mpi_rank == rule->rank)
		tally->flags |= RULE_RANK_EXISTS;
	return 0;
}

int environment_add_run_stats(const struct environment *environment,
                              const struct run_stats *run_stats)
{
	char *list = NULL;
	unsigned depth = 1;
	int error = 0;

	for (unsigned i = 0; i < environment->enclosing_runs.count; i++) {
		if (strcmp(environment->enclosing_runs.runs[i].path, run_stats->path) != 0) {
			joined_append(&list, ';', environment->enclosing_runs.runs[i].path);
			depth++;
		}
	}
	joined_append(&list, ';', run_stats->path);
	if (depth > RUN_STATS_MAX_NESTING) {
		log_line("more than %d runs with faults or reports inside one another",
		         RUN_STATS_MAX_NESTING);
		error = EOVERFLOW;
	}
	for (unsigned i = 0; !error && i < environment->faults.count; i++) {
		if (must_check_rule_fires(environment, i))
			error = add_required_rule(run_stats, &environment->faults.rules[i]);
	}
	if (!error)
		error = environment_set(VARIABLE_RUN_STATS, list);
	free(list);
	return error;
}

void environment_free(struct environment *environment)
{
	fault_rule_list_free(&environment->faults);
	run_stats_set_close(&environment->enclosing_runs);
}
