/* Reads what `ibv_devinfo -v` prints, as people paste it. */
#pragma once

#include "config/settings.h"

/* The numbers of a device, besides those that are an adapter's limits. */
enum devinfo_number {
	DEVINFO_VENDOR = LIMIT_COUNT,
	DEVINFO_PART,
	DEVINFO_PORT_COUNT,
	DEVINFO_FLAGS,
	DEVINFO_EXTENDED_FLAGS,
	DEVINFO_GROUPS,
	DEVINFO_QPS_IN_GROUP,
	DEVINFO_NUMBER_COUNT,
};

enum devinfo_answer {
	DEVINFO_UNSAID,
	DEVINFO_NO,
	DEVINFO_YES,
};

struct devinfo_gid {
	unsigned index;
	struct gid address;
	enum devinfo_answer is_v1; /* older releases print no type */
};

struct devinfo_port {
	unsigned number;
	bool is_down;
	bool is_infiniband;
	uint64_t mtu; /* or 0 */
	unsigned gid_count;
	struct devinfo_gid gids[MAX_GID_KINDS];
	bool has_more_gids;
};

struct devinfo {
	char name[DEVICE_NAME_SIZE];
	char transport[DEVICE_NAME_SIZE];
	uint64_t numbers[DEVINFO_NUMBER_COUNT];
	bool has_number[DEVINFO_NUMBER_COUNT];
	enum devinfo_answer atomics;
	enum devinfo_answer odp;
	enum devinfo_answer timestamps;
	enum devinfo_answer device_memory;
	unsigned port_count; /* of those that the text describes */
	struct devinfo_port ports[MAX_PORTS];
};

struct devinfo_list {
	struct devinfo *at; /* the caller frees it, even after an error */
	unsigned count;
};

/* Finds at least one device in the file. Returns 0, or EINVAL with a parse error. */
int devinfo_read(struct devinfo_list *list, const char *path, struct parse_error *why);
