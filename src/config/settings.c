/*
 * Reads the settings from the SHADOWNIC_* variables, checks them, and derives each device's
 * addresses and GUID. The command uses the same parsers to check its options.
 */
#include "config/settings.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "os/interface.h"
#include "os/log.h"
#include "util/base.h"

struct device_key {
	const char *name;
	int (*parse)(struct device_spec *device, const char *value, struct parse_error *why);
};

const char *getenv_nonempty(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

static struct gid gid_of_ipv4(uint8_t a, uint8_t b, uint8_t c, uint8_t d)
{
	return (struct gid){ .raw = { [10] = 0xff, 0xff, a, b, c, d } };
}

static int parse_netdev(struct device_spec *device, const char *value, struct parse_error *why)
{
	if (device->netdev[0])
		return parse_error(why, "device '%s' has more than one netdev", device->name);
	if (!text_is_name(value, IF_NAMESIZE - 1))
		return parse_error(why, "netdev '%.64s' must be 1 to %d letters, digits or . _ -",
		                   value, IF_NAMESIZE - 1);
	(void)snprintf(device->netdev, sizeof(device->netdev), "%s", value);
	return 0;
}

static int parse_addr(struct device_spec *device, const char *value, struct parse_error *why)
{
	struct gid gid = gid_of_ipv4(0, 0, 0, 0);

	if (inet_pton(AF_INET, value, &gid.raw[12]) != 1 &&
	    inet_pton(AF_INET6, value, gid.raw) != 1)
		return parse_error(why, "addr '%.64s' is not an IPv4 or IPv6 address", value);
	if (!address_is_unicast(&gid))
		return parse_error(why, "addr '%s' is not a unicast address", value);
	if (device->gid_count == MAX_GIDS)
		return parse_error(why, "device '%s' has more than %d addresses", device->name,
		                   MAX_GIDS);
	device->gids[device->gid_count++] = gid;
	return 0;
}

/* The profile has been applied by the time that the other keys are. */
static int skip_profile(struct device_spec *device, const char *value, struct parse_error *why)
{
	return 0;
}

static const struct device_key device_keys[] = {
	{ "netdev", parse_netdev },
	{ "addr", parse_addr },
	{ "profile", skip_profile },
};

static int parse_key(struct device_spec *device, char *field, struct parse_error *why)
{
	const char *names[ARRAY_SIZE(device_keys) + ADAPTER_KEY_COUNT];
	char *value;
	const char *word = text_split_pair(field, &value);

	/* The keys that a profile can also set come first in `names`, and then `device_keys`. */
	memcpy(names, adapter_keys, sizeof(adapter_keys));
	for (size_t i = 0; i < ARRAY_SIZE(device_keys); i++)
		names[ADAPTER_KEY_COUNT + i] = device_keys[i].name;

	const char *const *name = text_look_up(WORD_TABLE(names), word, "device key", why);

	if (!name)
		return EINVAL;

	unsigned key = (unsigned)(name - names);
	char nothing[] = "";

	if (!value)
		value = nothing;
	if (key < ADAPTER_KEY_COUNT)
		return adapter_set_key(&device->adapter, key, value, why);
	return device_keys[key - ADAPTER_KEY_COUNT].parse(device, value, why);
}

/* The other keys override the profile, wherever they stand. */
static int apply_profile(struct device_spec *device, const char *keys, struct parse_error *why)
{
	char *copy = strdup(keys);
	char *rest = copy;
	int error = copy ? 0 : parse_error(why, "out of memory");
	unsigned count = 0;

	for (char *field, *value; !error && (field = text_next_field(&rest, ","));) {
		if (!text_same_word(text_split_pair(field, &value), "profile"))
			continue;
		error = count++ ? parse_error(why, "device '%s' has more than one profile",
		                              device->name)
		                : adapter_parse(&device->adapter, value ? value : "", why);
	}
	free(copy);
	return error;
}

static int parse_device(struct device_spec *device, char *text, struct parse_error *why)
{
	const char *name = text_next_field(&text, ",");

	if (!text_is_name(name, DEVICE_NAME_SIZE - 1))
		return parse_error(why,
		                   "device name '%.80s' must be 1 to %d letters, digits or . _ -",
		                   name, DEVICE_NAME_SIZE - 1);
	(void)snprintf(device->name, sizeof(device->name), "%s", name);

	int error = text ? apply_profile(device, text, why) : 0;

	for (char *field; !error && (field = text_next_field(&text, ","));)
		error = parse_key(device, field, why);
	return error;
}

static int parse_named_devices(struct settings *settings, const char *list, struct parse_error *why)
{
	char *copy = strdup(list);
	char *rest = copy;
	int error = 0;

	if (!copy) {
		parse_error(why, "out of memory");
		return ENOMEM;
	}
	for (char *text; !error && (text = text_next_field(&rest, ";"));) {
		if (settings->device_count == MAX_DEVICES)
			error = parse_error(why, "more than %d devices", MAX_DEVICES);
		else
			error = parse_device(&settings->devices[settings->device_count++], text,
			                     why);
	}
	free(copy);
	return error;
}

/*
 * The GUID is derived from the address, so that processes which stand for different hosts get
 * different ones.
 */
static void set_guid(struct device_spec *device)
{
	uint32_t serial = (uint32_t)text_hash(&device->gids[0], sizeof(device->gids[0]));

	/* The vendor's OUI (24 bits), the hash (32), and the device's number (8). */
	device->guid =
		(uint64_t)DEVICE_VENDOR_ID << 40 | (uint64_t)serial << 8 | (device->index + 1);
}

static bool wants_ipv6(const struct adapter *adapter)
{
	return memchr(adapter->gid_kinds, GID_IPV6, adapter->gid_kind_count);
}

static void fill_in_defaults(struct device_spec *device, unsigned index)
{
	uint8_t host = (uint8_t)(index + 1);

	device->index = index;
	if (!device->name[0])
		(void)snprintf(device->name, sizeof(device->name), "shadow%u", index);
	if (!device->netdev[0])
		(void)snprintf(device->netdev, sizeof(device->netdev), "lo");
	/*
	 * Unless a profile shapes the GID table, a device gets two addresses. There is only one
	 * ::1, so later devices get a second IPv4 address.
	 */
	if (!device->gid_count) {
		bool has_no_gid_layout = !device->adapter.gid_kind_count;

		device->gids[device->gid_count++] = gid_of_ipv4(127, 0, 0, host);
		if (index == 0 && (has_no_gid_layout || wants_ipv6(&device->adapter)))
			device->gids[device->gid_count++] = (struct gid){ .raw = { [15] = 1 } };
		else if (has_no_gid_layout)
			device->gids[device->gid_count++] = gid_of_ipv4(127, 0, 1, host);
	}
	device->given_gid_count = device->gid_count;
	device->is_infiniband = device->adapter.is_infiniband;
	device->mtu = device->adapter.mtu;
	set_guid(device);
}

static int check_distinct(const struct device_spec *a, const struct device_spec *b,
                          struct parse_error *why)
{
	if (strcmp(a->name, b->name) == 0)
		return parse_error(why, "two devices are named '%s'", a->name);
	for (unsigned i = 0; i < a->gid_count; i++) {
		for (unsigned j = 0; j < b->gid_count; j++) {
			if (gid_equal(&a->gids[i], &b->gids[j]))
				return parse_error(why, "devices '%s' and '%s' share an address",
				                   a->name, b->name);
		}
	}
	return 0;
}

/* `count` is the value of --devices, and `named` that of each --device. Either may be NULL. */
int settings_parse_devices(struct settings *settings, const struct adapter *adapter,
                           const char *count, const char *named, struct parse_error *why)
{
	uint64_t numbered = named ? 0 : 1;

	if (count && (!text_to_number(count, MAX_DEVICES, &numbered) || numbered == 0))
		return parse_error(why, "the number of devices must be 1 to %d, not '%.64s'",
		                   MAX_DEVICES, count);
	memset(settings->devices, 0, sizeof(settings->devices));
	for (unsigned i = 0; i < MAX_DEVICES; i++)
		memcpy(&settings->devices[i].adapter, adapter, sizeof(*adapter));
	settings->device_count = (unsigned)numbered;

	int error = named ? parse_named_devices(settings, named, why) : 0;

	for (unsigned i = 0; !error && i < settings->device_count; i++) {
		fill_in_defaults(&settings->devices[i], i);
		error = gid_table_lay_out(&settings->devices[i], why);
		for (unsigned j = 0; !error && j < i; j++)
			error = check_distinct(&settings->devices[j], &settings->devices[i], why);
	}
	return error;
}

/* The device that has this address, or else the first one. */
static struct device_spec *device_for(struct settings *settings, const struct gid *address)
{
	for (unsigned i = 0; i < settings->device_count; i++)
		for (unsigned j = 0; j < settings->devices[i].gid_count; j++)
			if (gid_equal(&settings->devices[i].gids[j], address))
				return &settings->devices[i];
	return settings->devices;
}

/*
 * Applies --listen, which makes one device reachable from other hosts. That device loses its
 * loopback addresses, or a program that picks a GID might pick one of those.
 */
int settings_apply_listen(struct settings *settings, const char *text, struct parse_error *why)
{
	struct interface interface;

	if (interface_find(text, &interface, why))
		return EINVAL;

	struct device_spec *device = device_for(settings, &interface.address);
	struct device_spec before = *device;

	if (device->is_infiniband)
		return parse_error(why, "an InfiniBand port cannot reach other hosts");
	memset(device->gids, 0, sizeof(device->gids));
	device->gids[0] = interface.address;
	device->gid_count = 1;
	for (const struct gid *gid = before.gids; gid < before.gids + before.given_gid_count;
	     gid++) {
		if (address_is_loopback(gid) || gid_equal(gid, &interface.address))
			continue;
		if (device->gid_count == MAX_GIDS)
			return parse_error(why, "device '%s' has %d addresses already",
			                   device->name, MAX_GIDS);
		device->gids[device->gid_count++] = *gid;
	}
	if (strcmp(device->netdev, "lo") == 0)
		memcpy(device->netdev, interface.name, sizeof(device->netdev));
	device->has_udp_link = true;
	device->mtu = min_u32(device->mtu, interface.mtu);
	device->given_gid_count = device->gid_count;
	set_guid(device);
	settings->udp_device = device;
	return gid_table_lay_out(device, why);
}

int settings_parse_seed(const char *text, uint64_t *seed, struct parse_error *why)
{
	if (text_to_number(text, UINT64_MAX, seed) || text_to_hexadecimal(text, seed))
		return 0;
	return parse_error(why, "a seed is a whole number below 2^64, not '%.64s'", text);
}

int settings_parse_link_layer(const char *text, bool *is_infiniband, struct parse_error *why)
{
	static const char *const words[] = { "ethernet", "infiniband" };
	const char *const *word = text_look_up(WORD_TABLE(words), text, "link layer", why);

	*is_infiniband = word == &words[1];
	return word ? 0 : EINVAL;
}

static int set_link_layer(struct settings *settings, const char *text, struct parse_error *why)
{
	int error = 0;

	for (unsigned i = 0; text && !error && i < settings->device_count; i++) {
		error = settings_parse_link_layer(text, &settings->devices[i].is_infiniband, why);
		if (!error)
			error = gid_table_lay_out(&settings->devices[i], why);
	}
	return error;
}

int settings_parse_direct(const char *text, enum direct_mode *mode, struct parse_error *why)
{
	static const char *const words[] = { "auto", "always", "never" };
	const char *const *word = text_look_up(WORD_TABLE(words), text, "value", why);

	if (!word)
		return parse_error(why, "it is auto, always or never, not '%.64s'", text);
	*mode = (enum direct_mode)(word - words);
	return 0;
}

int settings_parse_switch(const char *text, bool *is_on, struct parse_error *why)
{
	static const char *const words[] = { "0", "1", "no", "yes", "false", "true", "off", "on" };
	const char *const *word = text_look_up(WORD_TABLE(words), text, "value", why);

	if (!word)
		return parse_error(why, "it is either 1 or 0, not '%.64s'", text);
	/* The words alternate between off and on. */
	*is_on = (word - words) % 2;
	return 0;
}

int settings_parse_time_scale(const char *text, double *scale, struct parse_error *why)
{
	uint64_t millionths;

	if (!text_to_scaled(text, strlen(text), 1000000, &millionths) || millionths == 0 ||
	    millionths > 1000000000)
		return parse_error(
			why, "a scale is from 0.000001 to 1000, such as 0.01, not '%.64s'", text);
	*scale = (double)millionths / 1000000;
	return 0;
}

int settings_read(struct settings *settings)
{
	const char *seed = getenv_nonempty(VARIABLE_SEED);
	const char *strict = getenv_nonempty(VARIABLE_STRICT);
	const char *explain = getenv_nonempty(VARIABLE_EXPLAIN);
	const char *check = getenv_nonempty(VARIABLE_CHECK);
	const char *lo = getenv_nonempty(VARIABLE_LO_AS_NIC);
	const char *scale = getenv_nonempty(VARIABLE_TIME_SCALE);
	const char *listen = getenv_nonempty(VARIABLE_LISTEN);
	const char *direct = getenv_nonempty(VARIABLE_DIRECT);
	const char *profile = getenv_nonempty(VARIABLE_PROFILE);
	struct adapter adapter = default_adapter;
	const char *invalid_variable;
	struct parse_error why;

	*settings = (struct settings){
		.fabric = getenv_nonempty(VARIABLE_FABRIC),
		.pcap = getenv_nonempty(VARIABLE_PCAP),
		.exit_mads = getenv_nonempty(VARIABLE_EXIT_MADS),
		.has_seed = seed != NULL,
		.time_scale = 1,
	};
	if (profile && adapter_parse(&adapter, profile, &why))
		invalid_variable = "--profile or " VARIABLE_PROFILE;
	else if (settings_parse_devices(settings, &adapter, getenv_nonempty(VARIABLE_DEVICE_COUNT),
	                                getenv_nonempty(VARIABLE_NAMED_DEVICES), &why))
		invalid_variable = VARIABLE_DEVICE_COUNT " or " VARIABLE_NAMED_DEVICES;
	else if (set_link_layer(settings, getenv_nonempty(VARIABLE_LINK_LAYER), &why))
		invalid_variable = VARIABLE_LINK_LAYER;
	else if (listen && settings_apply_listen(settings, listen, &why))
		invalid_variable = "--listen or " VARIABLE_LISTEN;
	else if (seed && settings_parse_seed(seed, &settings->seed, &why))
		invalid_variable = VARIABLE_SEED;
	else if (strict && settings_parse_switch(strict, &settings->strict, &why))
		invalid_variable = VARIABLE_STRICT;
	else if (explain && settings_parse_switch(explain, &settings->explain_is_on, &why))
		invalid_variable = VARIABLE_EXPLAIN;
	else if (check && settings_parse_switch(check, &settings->check_is_on, &why))
		invalid_variable = VARIABLE_CHECK;
	else if (lo && settings_parse_switch(lo, &settings->shows_lo_as_nic, &why))
		invalid_variable = VARIABLE_LO_AS_NIC;
	else if (scale && settings_parse_time_scale(scale, &settings->time_scale, &why))
		invalid_variable = VARIABLE_TIME_SCALE;
	else if (direct && settings_parse_direct(direct, &settings->direct, &why))
		invalid_variable = VARIABLE_DIRECT;
	else
		return 0;
	log_line("%s: %s", invalid_variable, why.text);
	return EINVAL;
}

static const struct settings *process_settings;

/* Makes a copy, since the program may change its environment. */
static bool copy_path(const char **text, char copy[PATH_MAX])
{
	if (!*text)
		return true;
	if (strlen(*text) >= PATH_MAX) {
		log_line("the path %.64s... is too long", *text);
		return false;
	}
	*text = memcpy(copy, *text, strlen(*text) + 1);
	return true;
}

static void read_environment(void)
{
	static struct settings settings;
	static char paths[3][PATH_MAX];

	log_to_file(getenv_nonempty(VARIABLE_LOG));
	if (settings_read(&settings) == 0 && copy_path(&settings.fabric, paths[0]) &&
	    copy_path(&settings.pcap, paths[1]) && copy_path(&settings.exit_mads, paths[2]))
		process_settings = &settings;
}

const struct settings *settings_of_process(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_environment);
	return process_settings;
}

bool settings_mpi_rank(uint32_t *rank)
{
	/* The innermost launcher first: torchrun and mpirun may both run inside a Slurm task. */
	static const char *const variables[] = {
		"RANK",      "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK",
		"PMIX_RANK", "SLURM_PROCID",
	};

	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		const char *value = getenv_nonempty(variables[i]);
		uint64_t number;

		if (value && text_to_number(value, UINT32_MAX, &number)) {
			*rank = (uint32_t)number;
			return true;
		}
	}
	return false;
}
