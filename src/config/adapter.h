/*
 * What a device has and how much of it. The default is all that the device model can do, and a
 * profile or a key of --device takes some of that away.
 */
#pragma once

#include "util/text.h"

enum adapter_limit {
	/* How many objects of a kind one process may hold. */
	LIMIT_QP,
	LIMIT_CQ,
	LIMIT_MR,
	LIMIT_MW,
	LIMIT_PD,
	LIMIT_AH,
	LIMIT_SRQ,
	/* The sizes of one object or one WR. */
	LIMIT_QP_WR,
	LIMIT_SGE,
	LIMIT_READ_SGE,
	LIMIT_INLINE,
	LIMIT_CQE,
	LIMIT_SRQ_WR,
	LIMIT_SRQ_SGE,
	LIMIT_RESPONDER_READS,
	LIMIT_REQUESTER_READS,
	LIMIT_MESSAGE,
	LIMIT_MR_SIZE,
	LIMIT_GID_TABLE,
	LIMIT_COUNT,
	LIMIT_OBJECT_KINDS = LIMIT_SRQ + 1,
};

enum adapter_feature {
	/* The default device has these, if the device model does. */
	FEATURE_UC,
	FEATURE_UD,
	FEATURE_XRC,
	FEATURE_SRQ,
	FEATURE_SRQ_RESIZE,
	FEATURE_CQ_RESIZE,
	FEATURE_ATOMICS,
	FEATURE_ATOMIC_WRITE,
	FEATURE_FLUSH,
	FEATURE_WINDOWS,
	FEATURE_INVALIDATE,
	FEATURE_REREG,
	FEATURE_ODP,
	FEATURE_DEVICE_MEMORY,
	FEATURE_MULTICAST,
	FEATURE_TIMESTAMPS,
	FEATURE_SOLICITED_ONLY,
	FEATURE_QUERY_QP,
	FEATURE_QP_EX,
	FEATURE_CQ_EX,
	FEATURE_THREAD_DOMAINS,
	FEATURE_PARENT_DOMAINS,
	/* It lacks these, which are ways in which one adapter or network differs from others. */
	FEATURE_ROUTED,
	FEATURE_IGNORES_INLINE,
	FEATURE_BIND_SETS_RKEY,
	FEATURE_SHORT_RECEIVE_FAILS,
	FEATURE_MANA_STATUSES,
	FEATURE_COUNT,
};

/* What an entry of the GID table holds. */
enum gid_kind {
	GID_EMPTY,
	GID_LINK_LOCAL,
	GID_IPV4,
	GID_IPV6,
	GID_V1 = 4, /* added to one of those: RoCE v1, and not v2 */
	GID_KIND_COUNT = 8,
};

enum {
	MAX_PORTS = 2,
	MAX_GID_KINDS = 32,
};

#define MEMLOCK_NONE UINT64_MAX
#define MEMLOCK_RLIMIT (UINT64_MAX - 1)

/* It holds no pointer, since the name of a sysfs tree is a hash of it. */
struct adapter {
	uint64_t limits[LIMIT_COUNT];
	uint64_t memlock; /* bytes, or one of the two above */
	uint32_t features;
	uint32_t mtu; /* bytes */
	uint8_t port_count;
	uint8_t down_port; /* the one with no cable, or 0 */
	bool is_infiniband;
	uint8_t gid_kind_count; /* 0 if the GID table just lists the addresses */
	uint8_t gid_kinds[MAX_GID_KINDS];
};

static inline bool adapter_has(const struct adapter *adapter, enum adapter_feature feature)
{
	return adapter->features >> feature & 1;
}

static inline void adapter_set_feature(struct adapter *adapter, enum adapter_feature feature,
                                       bool has_it)
{
	adapter->features = (adapter->features & ~(1U << feature)) | (uint32_t)has_it << feature;
}

/* The keys of --device that describe the adapter: the limits, then the features, then these. */
enum {
	KEY_OF_FIRST_FEATURE = LIMIT_COUNT,
	KEY_OF_MTU = LIMIT_COUNT + FEATURE_COUNT,
	KEY_OF_PORTS,
	KEY_OF_DOWN_PORT,
	KEY_OF_LINK_LAYER,
	KEY_OF_GIDS,
	KEY_OF_MEMLOCK,
	ADAPTER_KEY_COUNT,
};

extern const char *const adapter_keys[ADAPTER_KEY_COUNT];
extern const char *const gid_kind_names[GID_KIND_COUNT];
extern const struct adapter default_adapter;

/* The most that the device model allows. */
uint64_t adapter_ceiling(enum adapter_limit limit);

/* Each of these returns 0, or an errno with a parse error. */
int adapter_set_key(struct adapter *adapter, unsigned key, char *value, struct parse_error *why);
/* `text` is the name of a profile, and then any keys: NAME[,KEY=VALUE]... */
int adapter_parse(struct adapter *adapter, const char *text, struct parse_error *why);

struct profile {
	const char *name;
	const char *summary;
	const char *keys;
};

enum {
	PROFILE_COUNT = 5
};

extern const struct profile profiles[PROFILE_COUNT];
