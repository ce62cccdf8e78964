/* Parses the keys that describe an adapter. */
#include "config/adapter.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "config/settings.h"
#include "hw/limits.h"
#include "util/base.h"

enum {
	SMALLEST_MTU = 256,
	LONGEST_GID_TABLE = 256, /* an sgid_index has 8 bits */
};

#define FEATURE_KEY(feature) (KEY_OF_FIRST_FEATURE + (feature))

/* A limit has the name that ibv_devinfo gives it, if it has one there. */
const char *const adapter_keys[ADAPTER_KEY_COUNT] = {
	[LIMIT_QP] = "max-qp",
	[LIMIT_CQ] = "max-cq",
	[LIMIT_MR] = "max-mr",
	[LIMIT_MW] = "max-mw",
	[LIMIT_PD] = "max-pd",
	[LIMIT_AH] = "max-ah",
	[LIMIT_SRQ] = "max-srq",
	[LIMIT_QP_WR] = "max-qp-wr",
	[LIMIT_SGE] = "max-sge",
	[LIMIT_READ_SGE] = "max-sge-rd",
	[LIMIT_INLINE] = "max-inline",
	[LIMIT_CQE] = "max-cqe",
	[LIMIT_SRQ_WR] = "max-srq-wr",
	[LIMIT_SRQ_SGE] = "max-srq-sge",
	[LIMIT_RESPONDER_READS] = "max-qp-rd-atom",
	[LIMIT_REQUESTER_READS] = "max-qp-init-rd-atom",
	[LIMIT_MESSAGE] = "max-msg-sz",
	[LIMIT_MR_SIZE] = "max-mr-size",
	[LIMIT_GID_TABLE] = "gid-tbl-len",
	[FEATURE_KEY(FEATURE_UC)] = "uc",
	[FEATURE_KEY(FEATURE_UD)] = "ud",
	[FEATURE_KEY(FEATURE_XRC)] = "xrc",
	[FEATURE_KEY(FEATURE_SRQ)] = "srq",
	[FEATURE_KEY(FEATURE_SRQ_RESIZE)] = "srq-resize",
	[FEATURE_KEY(FEATURE_CQ_RESIZE)] = "cq-resize",
	[FEATURE_KEY(FEATURE_ATOMICS)] = "atomics",
	[FEATURE_KEY(FEATURE_ATOMIC_WRITE)] = "atomic-write",
	[FEATURE_KEY(FEATURE_FLUSH)] = "flush",
	[FEATURE_KEY(FEATURE_WINDOWS)] = "windows",
	[FEATURE_KEY(FEATURE_INVALIDATE)] = "invalidate",
	[FEATURE_KEY(FEATURE_REREG)] = "rereg",
	[FEATURE_KEY(FEATURE_ODP)] = "odp",
	[FEATURE_KEY(FEATURE_DEVICE_MEMORY)] = "device-memory",
	[FEATURE_KEY(FEATURE_MULTICAST)] = "multicast",
	[FEATURE_KEY(FEATURE_TIMESTAMPS)] = "timestamps",
	[FEATURE_KEY(FEATURE_SOLICITED_ONLY)] = "solicited-only",
	[FEATURE_KEY(FEATURE_QUERY_QP)] = "query-qp",
	[FEATURE_KEY(FEATURE_QP_EX)] = "qp-ex",
	[FEATURE_KEY(FEATURE_CQ_EX)] = "cq-ex",
	[FEATURE_KEY(FEATURE_THREAD_DOMAINS)] = "thread-domains",
	[FEATURE_KEY(FEATURE_PARENT_DOMAINS)] = "parent-domains",
	[FEATURE_KEY(FEATURE_ROUTED)] = "routed",
	[FEATURE_KEY(FEATURE_IGNORES_INLINE)] = "ignores-inline",
	[FEATURE_KEY(FEATURE_BIND_SETS_RKEY)] = "bind-sets-rkey",
	[FEATURE_KEY(FEATURE_SHORT_RECEIVE_FAILS)] = "short-receive-fails",
	[FEATURE_KEY(FEATURE_MANA_STATUSES)] = "mana-statuses",
	[KEY_OF_MTU] = "mtu",
	[KEY_OF_PORTS] = "ports",
	[KEY_OF_DOWN_PORT] = "down",
	[KEY_OF_LINK_LAYER] = "link-layer",
	[KEY_OF_GIDS] = "gids",
	[KEY_OF_MEMLOCK] = "memlock",
};

const char *const gid_kind_names[GID_KIND_COUNT] = {
	"empty", "link-local", "ipv4", "ipv6", "empty", "link-local-v1", "ipv4-v1", "ipv6-v1",
};

const struct adapter default_adapter = {
	.limits = {
		[LIMIT_QP] = HW_MAX_QP,
		[LIMIT_CQ] = HW_MAX_CQ,
		[LIMIT_MR] = HW_MAX_MR,
		[LIMIT_MW] = HW_MAX_MW,
		[LIMIT_PD] = HW_MAX_PD,
		[LIMIT_AH] = HW_MAX_AH,
		[LIMIT_SRQ] = HW_MAX_SRQ,
		[LIMIT_QP_WR] = HW_MAX_WR,
		[LIMIT_SGE] = HW_MAX_SGE,
		[LIMIT_READ_SGE] = HW_MAX_SGE,
		[LIMIT_INLINE] = HW_MAX_INLINE,
		[LIMIT_CQE] = HW_MAX_CQE,
		[LIMIT_SRQ_WR] = HW_MAX_WR,
		[LIMIT_SRQ_SGE] = HW_MAX_SGE,
		[LIMIT_RESPONDER_READS] = HW_MAX_RD_ATOMIC,
		[LIMIT_REQUESTER_READS] = HW_MAX_RD_ATOMIC,
		[LIMIT_MESSAGE] = HW_MAX_MESSAGE,
		[LIMIT_MR_SIZE] = UINT64_MAX,
		[LIMIT_GID_TABLE] = MAX_GIDS,
	},
	.memlock = MEMLOCK_NONE,
	.features = (1U << FEATURE_ROUTED) - 1, /* all that come before that one */
	.mtu = HW_MTU,
	.port_count = 1,
};

uint64_t adapter_ceiling(enum adapter_limit limit)
{
	return limit == LIMIT_GID_TABLE ? LONGEST_GID_TABLE : default_adapter.limits[limit];
}

/* A number, or one with K, M, G or T after it for a power of 1024, as in 64K or 8MiB. */
static bool read_size(const char *text, uint64_t *size)
{
	static const char *const units[][3] = { { "K", "KiB", "KB" },
		                                { "M", "MiB", "MB" },
		                                { "G", "GiB", "GB" },
		                                { "T", "TiB", "TB" } };
	size_t digits = strspn(text, "0123456789");
	const char *unit = text + digits + strspn(text + digits, " ");

	if (text_to_number(text, UINT64_MAX, size) || text_to_hexadecimal(text, size))
		return true;
	for (size_t power = 0; power < ARRAY_SIZE(units); power++)
		for (size_t i = 0; i < ARRAY_SIZE(units[0]); i++)
			if (text_same_word(unit, units[power][i]))
				return text_to_scaled(text, digits, UINT64_C(1024) << 10 * power,
				                      size);
	return false;
}

static int read_range(unsigned key, const char *value, uint64_t lowest, uint64_t highest,
                      uint64_t *number, struct parse_error *why)
{
	if (read_size(value, number) && *number >= lowest && *number <= highest)
		return 0;
	return parse_error(why, "%s must be %" PRIu64 " to %" PRIu64 ", not '%.64s'",
	                   adapter_keys[key], lowest, highest, value);
}

static int set_feature(struct adapter *adapter, unsigned key, const char *value,
                       struct parse_error *why)
{
	bool has_it;

	if (settings_parse_switch(value, &has_it, why))
		return parse_error(why, "%s must be yes or no, not '%.64s'", adapter_keys[key],
		                   value);
	adapter_set_feature(adapter, key - KEY_OF_FIRST_FEATURE, has_it);
	return 0;
}

static int set_mtu(struct adapter *adapter, const char *value, struct parse_error *why)
{
	uint64_t mtu;

	if (!read_size(value, &mtu) || mtu < SMALLEST_MTU || mtu > HW_MTU || (mtu & (mtu - 1)))
		return parse_error(why,
		                   "mtu must be 256, 512, 1024, 2048 or 4096, not '%.64s'; an "
		                   "interface with an MTU of 1500 has 1024",
		                   value);
	adapter->mtu = (uint32_t)mtu;
	return 0;
}

static int set_gid_kinds(struct adapter *adapter, char *value, struct parse_error *why)
{
	memset(adapter->gid_kinds, 0, sizeof(adapter->gid_kinds));
	adapter->gid_kind_count = 0;
	for (const char *word; (word = text_next_field(&value, "+"));) {
		const char *const *name =
			text_look_up(WORD_TABLE(gid_kind_names), word, "kind of GID", why);

		if (!name)
			return EINVAL;
		if (adapter->gid_kind_count == MAX_GID_KINDS)
			return parse_error(why, "gids has more than %d entries", MAX_GID_KINDS);
		adapter->gid_kinds[adapter->gid_kind_count++] = (uint8_t)(name - gid_kind_names);
	}
	return 0;
}

static int set_memlock(struct adapter *adapter, const char *value, struct parse_error *why)
{
	if (text_same_word(value, "rlimit"))
		adapter->memlock = MEMLOCK_RLIMIT;
	else if (text_same_word(value, "unlimited"))
		adapter->memlock = MEMLOCK_NONE;
	else if (!read_size(value, &adapter->memlock) || adapter->memlock >= MEMLOCK_RLIMIT)
		return parse_error(
			why, "memlock must be a size such as 64K, rlimit or unlimited, not '%.64s'",
			value);
	return 0;
}

int adapter_set_key(struct adapter *adapter, unsigned key, char *value, struct parse_error *why)
{
	uint64_t port = 0;
	int error;

	if (key < LIMIT_COUNT)
		return read_range(key, value, key == LIMIT_GID_TABLE ? 1 : 0, adapter_ceiling(key),
		                  &adapter->limits[key], why);
	switch (key) {
	case KEY_OF_MTU:
		return set_mtu(adapter, value, why);
	case KEY_OF_PORTS:
		error = read_range(key, value, 1, MAX_PORTS, &port, why);
		adapter->port_count = (uint8_t)port;
		return error;
	case KEY_OF_DOWN_PORT:
		error = read_range(key, value, 0, MAX_PORTS, &port, why);
		adapter->down_port = (uint8_t)port;
		return error;
	case KEY_OF_LINK_LAYER:
		return settings_parse_link_layer(value, &adapter->is_infiniband, why);
	case KEY_OF_GIDS:
		return set_gid_kinds(adapter, value, why);
	case KEY_OF_MEMLOCK:
		return set_memlock(adapter, value, why);
	default:
		return set_feature(adapter, key, value, why);
	}
}

static int set_keys(struct adapter *adapter, const char *keys, struct parse_error *why)
{
	char *copy = strdup(keys);
	char *rest = *keys ? copy : NULL;
	int error = copy ? 0 : parse_error(why, "out of memory");

	for (char *field, *value; !error && (field = text_next_field(&rest, ","));) {
		const char *word = text_split_pair(field, &value);
		const char *const *key = text_look_up(WORD_TABLE(adapter_keys), word, "key", why);

		error = key ? adapter_set_key(adapter, (unsigned)(key - adapter_keys),
		                              value ? value : (char[]){ "" }, why)
		            : EINVAL;
	}
	free(copy);
	return error;
}

int adapter_parse(struct adapter *adapter, const char *text, struct parse_error *why)
{
	char *copy = strdup(text);
	char *keys = copy;

	if (!copy)
		return parse_error(why, "out of memory");

	const struct profile *profile =
		text_look_up(WORD_TABLE(profiles), text_next_field(&keys, ","), "profile", why);

	memcpy(adapter, &default_adapter, sizeof(*adapter));

	int error = profile ? set_keys(adapter, profile->keys, why) : EINVAL;

	if (!error && keys)
		error = set_keys(adapter, keys, why);
	free(copy);
	return error;
}
