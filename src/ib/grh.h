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

/* Copies the header with its two addresses swapped, which leaves an IPv4 checksum right. */
static inline void grh_write_reply(uint8_t *reply, const uint8_t *grh)
{
	size_t length = grh_is_ipv6(grh) ? 16 : 4;
	size_t source = 40 - 2 * length;

	memcpy(reply, grh, source);
	memcpy(reply + source, grh + source + length, length);
	memcpy(reply + source + length, grh + source, length);
}

/* The fields of the IP header that a sender chooses. */
struct ip_fields {
	uint8_t traffic_class;
	uint8_t hop_limit; /* 0 leaves it to the route */
};

static inline bool ip_fields_equal(struct ip_fields a, struct ip_fields b)
{
	return a.traffic_class == b.traffic_class && a.hop_limit == b.hop_limit;
}

/* What a capture shows. If the route has another hop limit than Linux's default, we cannot know. */
static inline uint8_t ip_fields_hop_limit(struct ip_fields fields)
{
	return fields.hop_limit ? fields.hop_limit : 64;
}

static inline struct ip_fields grh_ip_fields(const uint8_t *grh)
{
	if (grh_is_ipv6(grh))
		return (struct ip_fields){ (uint8_t)(grh[0] << 4 | grh[1] >> 4), grh[7] };
	return (struct ip_fields){ grh[21], grh[28] };
}
