/* A port's address: an IPv6 address, or an IPv4 one mapped into it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
	MAX_GIDS = 8
}; /* on one port */

struct gid {
	uint8_t raw[16];
};

static inline bool gid_equal(const struct gid *a, const struct gid *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

static inline bool gid_is_zero(const struct gid *gid)
{
	return gid_equal(gid, &(struct gid){ 0 });
}

static inline bool gid_is_ipv4(const struct gid *gid)
{
	static const uint8_t prefix[12] = { [10] = 0xff, [11] = 0xff };

	return memcmp(gid->raw, prefix, sizeof(prefix)) == 0;
}

/* Where a datagram for a group goes. */
#define MULTICAST_QPN 0xffffffU

static inline bool gid_is_multicast(const struct gid *gid)
{
	return gid->raw[0] == 0xff || (gid->raw[12] >> 4 == 0xe && gid_is_ipv4(gid));
}

/*
 * A port's addresses lie one after another in its GID table, from index `first` on, and wrap round.
 * `first` is 0 until a flap moves them past their old entries, as far as the table has room.
 */
static inline uint8_t gid_table_first_after_flap(unsigned address_count)
{
	return (uint8_t)(address_count < MAX_GIDS ? address_count : 1);
}

static inline unsigned gid_index_of_position(unsigned first, unsigned address)
{
	return (first + address) % MAX_GIDS;
}

/* Which of the addresses is at that index. It is none if the result is their count or more. */
static inline unsigned gid_position_at_index(unsigned first, unsigned index)
{
	return index < MAX_GIDS ? (index + MAX_GIDS - first) % MAX_GIDS : MAX_GIDS;
}

/* What the address becomes under a gid-change fault: 127.0.0.1 turns into 127.64.0.1. */
static inline struct gid gid_after_change(struct gid gid)
{
	gid.raw[13] ^= 0x40;
	return gid;
}

/*
 * Stands for a destination that the source cannot reach. It lies in 0.0.0.0/8 or 100::/64,
 * which are no host's addresses.
 */
static inline struct gid gid_unreachable(bool is_ipv4)
{
	return is_ipv4 ? (struct gid){ .raw = { [10] = 0xff, 0xff, [15] = 1 } }
	               : (struct gid){ .raw = { 1, [8] = 1 } };
}

static inline bool gid_is_unreachable(const struct gid *gid)
{
	struct gid form = gid_unreachable(gid_is_ipv4(gid));

	return gid_equal(gid, &form);
}
