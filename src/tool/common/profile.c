/* See profile.h. */
#include "tool/common/profile.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "os/log.h"
#include "tool/common/devinfo_match.h"
#include "tool/common/joined.h"
#include "tool/common/memory.h"
#include "util/base.h"

static void print_port_keys(const struct adapter *adapter, const char *separator, FILE *out)
{
	if (adapter->mtu != default_adapter.mtu)
		(void)fprintf(out, "%smtu=%u", separator, adapter->mtu);
	if (adapter->port_count != default_adapter.port_count)
		(void)fprintf(out, "%sports=%u", separator, adapter->port_count);
	if (adapter->down_port)
		(void)fprintf(out, "%sdown=%u", separator, adapter->down_port);
	if (adapter->is_infiniband)
		(void)fprintf(out, "%slink-layer=infiniband", separator);
	for (unsigned i = 0; i < adapter->gid_kind_count; i++)
		(void)fprintf(out, "%s%s%s", i ? "" : separator,
		              i ? "+" : "gids=", gid_kind_names[adapter->gid_kinds[i]]);
}

char *profile_keys(const struct adapter *adapter, const char *separator)
{
	char *text = NULL;
	size_t length;
	FILE *out = memory_or_exit(open_memstream(&text, &length));

	print_port_keys(adapter, separator, out);
	for (unsigned i = 0; i < LIMIT_COUNT; i++)
		if (adapter->limits[i] != default_adapter.limits[i])
			(void)fprintf(out, "%s%s=%" PRIu64, separator, adapter_keys[i],
			              adapter->limits[i]);
	if (adapter->memlock == MEMLOCK_RLIMIT)
		(void)fprintf(out, "%smemlock=rlimit", separator);
	else if (adapter->memlock != MEMLOCK_NONE)
		(void)fprintf(out, "%smemlock=%" PRIu64, separator, adapter->memlock);
	for (unsigned i = 0; i < FEATURE_COUNT; i++)
		if (adapter_has(adapter, i) != adapter_has(&default_adapter, i))
			(void)fprintf(out, "%s%s=%s", separator,
			              adapter_keys[KEY_OF_FIRST_FEATURE + i],
			              adapter_has(adapter, i) ? "yes" : "no");
	(void)fclose(out);
	return memory_or_exit(text);
}

/* A paste may have the short output too, or lead with a device that has no cable. */
static int rank_of(const struct devinfo *device)
{
	bool is_up = false;

	for (unsigned i = 0; i < device->port_count; i++)
		is_up |= !device->ports[i].is_down;
	return 2 * device->has_number[LIMIT_QP] + is_up;
}

/* `name` may be NULL. */
static const struct devinfo *choose_device(const struct devinfo_list *list, const char *name,
                                           struct parse_error *why)
{
	const struct devinfo *best = NULL;
	char *names = NULL;

	for (const struct devinfo *device = list->at; device < list->at + list->count; device++) {
		joined_append(&names, ' ', device->name);
		if ((!name || strcmp(name, device->name) == 0) &&
		    (!best || rank_of(device) > rank_of(best)))
			best = device;
	}
	if (!best)
		parse_error(why, "it has no hca '%.64s', only: %.300s", name, names);
	else if (!best->has_number[LIMIT_QP])
		parse_error(why, "it shows no limits of %s; run ibv_devinfo with -v", best->name);
	free(names);
	return best && best->has_number[LIMIT_QP] ? best : NULL;
}

/* Returns the keys, each after a comma. */
static char *keys_of_file(const char *path, const char *hca)
{
	struct devinfo_list list;
	struct parse_error why;
	struct adapter adapter;
	const struct devinfo *device =
		devinfo_read(&list, path, &why) ? NULL : choose_device(&list, hca, &why);

	if (!device) {
		log_line("%.400s: %s", path, why.text);
		free(list.at);
		return NULL;
	}

	char *unmatched = devinfo_match(device, &adapter);

	if (list.count > 1 && !hca)
		log_line("%.400s: taking %s of its %u devices; add ,hca=NAME for another", path,
		         device->name, list.count);
	if (unmatched)
		log_line("%.400s: not matched: %s", path, unmatched);
	free(unmatched);
	free(list.at);
	return profile_keys(&adapter, ",");
}

/* A name comes before a file of that name, which ./NAME reaches. */
static bool is_name(const char *text)
{
	struct parse_error why;

	return text_look_up(WORD_TABLE(profiles), text, "profile", &why);
}

/* Returns NAME[,KEY=VALUE]... `hca` may be NULL. */
static char *resolve_name_or_file(const char *text, const char *hca)
{
	struct parse_error why;
	char *resolved = NULL;

	if (is_name(text) && hca) {
		log_line("hca= chooses among the devices of a file, and %s is a profile's name",
		         text);
	} else if (is_name(text)) {
		resolved = memory_or_exit(strdup(text));
	} else if (!strpbrk(text, "./") && access(text, F_OK) != 0) {
		text_look_up(WORD_TABLE(profiles), text, "profile or file", &why);
		log_line("%s", why.text);
	} else {
		char *keys = keys_of_file(text, hca);

		if (keys)
			resolved = format_or_exit("%s%s", profiles[0].name, keys);
		free(keys);
	}
	return resolved;
}

/* Returns the value if the field has that key, and otherwise NULL. */
static char *value_of(char *field, const char *key)
{
	char *rest = field + (text_after_prefix(field, key) - field);

	if (rest == field || rest[strspn(rest, " \t")] != '=')
		return NULL;
	text_split_pair(field, &rest);
	return rest;
}

/*
 * Resolves `profile`, or else the `profile=` among the fields, and returns it with the other fields
 * after it. With no profile it returns only those, or an empty string.
 */
static char *resolve_fields(const char *profile, char *fields, bool *has_profile)
{
	const char *hca = NULL;
	char *others = NULL;

	for (char *field, *value; (field = text_next_field(&fields, ","));) {
		if ((value = value_of(field, "hca")))
			hca = value;
		else if (!profile && (value = value_of(field, "profile")))
			profile = value;
		else
			joined_append(&others, ',', field);
	}
	*has_profile = profile;

	char *resolved = profile ? resolve_name_or_file(profile, hca) : NULL;

	if (!profile && hca)
		log_line("hca= chooses among the devices of a file, so it needs profile=FILE");
	else if (resolved ? others != NULL : !profile)
		joined_append(&resolved, ',', others ? others : "");
	free(others);
	return resolved;
}

char *profile_resolve(const char *text)
{
	char *copy = memory_or_exit(strdup(text));
	char *fields = copy;
	bool has_profile;
	/* A file's name may have a comma. */
	bool is_one_path = strchr(text, ',') && access(text, F_OK) == 0;
	const char *profile = is_one_path ? text : text_next_field(&fields, ",");
	char *resolved = resolve_fields(profile, is_one_path ? NULL : fields, &has_profile);

	free(copy);
	return resolved;
}

static bool resolve_device(char **list, char *fields)
{
	const char *name = text_next_field(&fields, ",");
	bool has_profile;
	char *keys = resolve_fields(NULL, fields, &has_profile);

	if (!keys)
		return false;

	char *device = format_or_exit("%s%s%s%s", name, fields ? "," : "",
	                              has_profile ? "profile=" : "", keys);

	joined_append(list, ';', device);
	free(device);
	free(keys);
	return true;
}

char *profile_resolve_devices(const char *list)
{
	char *copy = memory_or_exit(strdup(list));
	char *rest = copy;
	char *resolved = NULL;
	bool is_good = true;

	for (char *device; is_good && (device = text_next_field(&rest, ";"));)
		is_good = resolve_device(&resolved, device);
	free(copy);
	if (is_good)
		return resolved;
	free(resolved);
	return NULL;
}
