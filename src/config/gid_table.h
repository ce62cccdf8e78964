/*
 * The GID tables that programs see, one for each port. An address may be in two entries, for RoCE
 * v1 and v2. The driver and the device know only the list of addresses (see ib/gid.h).
 *
 * A flap can move a table's entries past their old places. `has_moved` says whether it has.
 */
#pragma once

#include "config/adapter.h"
#include "ib/gid.h"

struct device_spec;

struct gid_entry {
	uint8_t port;
	uint8_t index;   /* before any flap */
	uint8_t address; /* which of the device's `gids` */
	bool is_v1;
};

enum {
	MAX_GID_ENTRIES = 2 * MAX_GIDS
};

/*
 * Fills the tables with the addresses that the device was given, and makes up those that the
 * adapter's tables need besides. It may be called again. Returns 0, or EINVAL with a parse error.
 */
int gid_table_lay_out(struct device_spec *device, struct parse_error *why);

enum gid_kind gid_kind_of(const struct gid *gid);

/* NULL if the entry is empty, or there is none. */
const struct gid_entry *gid_entry_at(const struct device_spec *device, unsigned port,
                                     unsigned index, bool has_moved);

/* The entry that holds one of the device's `gids`: for RoCE v2, if there are two. */
const struct gid_entry *gid_entry_of(const struct device_spec *device, unsigned address);

unsigned gid_entry_index(const struct device_spec *device, const struct gid_entry *entry,
                         bool has_moved);

/* The port that has this address, even if a fault has changed it; or 0. */
unsigned port_of_address(const struct device_spec *device, const struct gid *gid);
