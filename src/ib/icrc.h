/* RoCEv2's invariant CRC, which covers the IP and UDP headers that a socket never shows us. */
#pragma once

#include "ib/gid.h"
#include "util/base.h"

enum {
	ROCE_PORT = 4791,
	BTH_BYTES = 12,
	ICRC_BYTES = 4,
	UDP_HEADER_BYTES = 8,
	IPV4_HEADER_BYTES = 20,
	IPV6_HEADER_BYTES = 40,
};

/* What the IP and UDP headers around a packet hold. */
struct route {
	struct gid source;
	struct gid destination;
	uint16_t source_port;
	uint16_t id; /* IPv4's */
	uint8_t traffic_class;
	uint8_t hop_limit;
};

/* These return the header's size. `length` is that of the UDP payload. */
size_t route_write_ip(const struct route *route, uint32_t length, uint8_t *header);
size_t route_write_udp(const struct route *route, uint32_t length, uint8_t *header);

/* The ICRC up to the end of the BTH. `length` is that of the UDP payload, ICRC and all. */
uint32_t icrc_begin(const struct route *route, const uint8_t bth[BTH_BYTES], uint32_t length);
uint32_t icrc_add(uint32_t icrc, const uint8_t *bytes, size_t length);

/*
 * Checks a UDP payload that has room for a BTH and an ICRC. Over IPv4 the id is unknown, so the
 * route's is only a first guess, and is replaced by the one that makes the ICRC right if any does.
 */
bool icrc_check(struct route *route, const uint8_t *datagram, uint32_t length);
