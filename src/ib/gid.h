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

/* What the address becomes under a gid-change fault: 127.0.0.1 turns into 127.64.0.1. */
static inline struct gid gid_changed(struct gid gid)
{
	gid.raw[13] ^= 0x40;
	return gid;
}
