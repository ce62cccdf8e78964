/*
 * The 40 bytes before a UD payload: an IPv6 header, or 20 zeroes and an IPv4 header (InfiniBand
 * Architecture Specification, volume 1, A17.4.5).
 */
#pragma once

#include "ib/gid.h"

static inline bool grh_is_ipv6(const void *grh)
{
	return *(const uint8_t *)grh >> 4 == 6;
}

static inline struct gid grh_address(const void *grh, size_t ipv6_offset, size_t ipv4_offset)
{
	struct gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	if (grh_is_ipv6(grh))
		memcpy(gid.raw, (const uint8_t *)grh + ipv6_offset, 16);
	else
		memcpy(gid.raw + 12, (const uint8_t *)grh + ipv4_offset, 4);
	return gid;
}

static inline struct gid grh_source(const void *grh)
{
	return grh_address(grh, 8, 32);
}

static inline struct gid grh_destination(const void *grh)
{
	return grh_address(grh, 24, 36);
}
