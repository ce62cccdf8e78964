/*
 * Computes and checks RoCEv2's invariant CRC (ICRC), and writes the IP and UDP headers that it
 * covers. A socket never shows us those headers, so we rebuild them from a struct route.
 */
#include "ib/icrc.h"

#include <endian.h>
#include <isa-l/crc.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>

#include "ib/checksum.h"

/*
 * The CRC-32 polynomial and the constant 1, as the register holds them: the highest power is the
 * lowest bit.
 */
#define POLYNOMIAL 0xedb88320U
#define ONE 0x80000000U

enum {
	LRH_BYTES = 8, /* InfiniBand's own header, which counts as all ones */
	BTH_CONGESTION = 4,
};

static size_t write_ipv4(const struct route *route, uint32_t length, uint8_t *header)
{
	struct iphdr ip = {
		.version = 4,
		.ihl = sizeof(ip) / 4,
		.tos = route->traffic_class,
		.tot_len = htons((uint16_t)(sizeof(ip) + UDP_HEADER_BYTES + length)),
		.id = htons(route->id),
		.frag_off = htons(IP_DF),
		.ttl = route->hop_limit,
		.protocol = IPPROTO_UDP,
	};

	memcpy(&ip.saddr, route->source.raw + 12, sizeof(ip.saddr));
	memcpy(&ip.daddr, route->destination.raw + 12, sizeof(ip.daddr));
	ip.check = internet_checksum(&ip, sizeof(ip));
	memcpy(header, &ip, sizeof(ip));
	return sizeof(ip);
}

static size_t write_ipv6(const struct route *route, uint32_t length, uint8_t *header)
{
	struct ip6_hdr ip = {
		.ip6_flow = htonl(6U << 28 | (uint32_t)route->traffic_class << 20),
		.ip6_plen = htons((uint16_t)(UDP_HEADER_BYTES + length)),
		.ip6_nxt = IPPROTO_UDP,
		.ip6_hlim = route->hop_limit,
	};

	memcpy(&ip.ip6_src, &route->source, sizeof(ip.ip6_src));
	memcpy(&ip.ip6_dst, &route->destination, sizeof(ip.ip6_dst));
	memcpy(header, &ip, sizeof(ip));
	return sizeof(ip);
}

size_t route_write_ip(const struct route *route, uint32_t length, uint8_t *header)
{
	return gid_is_ipv4(&route->source) ? write_ipv4(route, length, header)
	                                   : write_ipv6(route, length, header);
}

size_t route_write_udp(const struct route *route, uint32_t length, uint8_t *header)
{
	struct udphdr udp = {
		.source = htons(route->source_port),
		.dest = htons(ROCE_PORT),
		.len = htons((uint16_t)(sizeof(udp) + length)),
	};

	memcpy(header, &udp, sizeof(udp));
	return sizeof(udp);
}

/* Whatever a router may change counts as all ones. */
static void mask_ip(uint8_t *ip, size_t size)
{
	if (size == IPV4_HEADER_BYTES) {
		ip[offsetof(struct iphdr, tos)] = ip[offsetof(struct iphdr, ttl)] = 0xff;
		memset(ip + offsetof(struct iphdr, check), 0xff, 2);
	} else {
		ip[0] |= 0x0f;
		memset(ip + 1, 0xff, 3);
		ip[offsetof(struct ip6_hdr, ip6_hlim)] = 0xff;
	}
}

uint32_t icrc_begin(const struct route *route, const uint8_t bth[BTH_BYTES], uint32_t length)
{
	uint8_t headers[LRH_BYTES + IPV6_HEADER_BYTES + UDP_HEADER_BYTES + BTH_BYTES];
	size_t size = LRH_BYTES + route_write_ip(route, length, headers + LRH_BYTES);

	memset(headers, 0xff, LRH_BYTES);
	mask_ip(headers + LRH_BYTES, size - LRH_BYTES);
	size += route_write_udp(route, length, headers + size);
	/* The UDP checksum counts as all ones too, as does the BTH's congestion byte. */
	memset(headers + size - 2, 0xff, 2);
	memcpy(headers + size, bth, BTH_BYTES);
	headers[size + BTH_CONGESTION] = 0xff;
	return icrc_add(0, headers, size + BTH_BYTES);
}

uint32_t icrc_add(uint32_t icrc, const uint8_t *bytes, size_t length)
{
	return length ? crc32_gzip_refl(icrc, bytes, length) : icrc;
}

/* Multiplies two polynomials, modulo the CRC's. */
static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1) {
		product ^= a & ONE ? b : 0;
		b = b >> 1 ^ (b & 1 ? POLYNOMIAL : 0);
	}
	return product;
}

/* Returns the value that the CRC register held before it consumed that many zero bytes. */
static uint32_t step_back(uint32_t value, uint32_t bytes)
{
	uint32_t factor = POLYNOMIAL << 1 | 1; /* the inverse of x */

	for (uint32_t bits = bytes * 8; bits; bits >>= 1) {
		if (bits & 1)
			value = multiply(value, factor);
		factor = multiply(factor, factor);
	}
	return value;
}

/*
 * Checks the ICRC, and recovers the IPv4 id, which it covers but a socket does not report.
 *
 * A CRC is linear. So if only the id differs from our guess, the difference between the two CRCs,
 * stepped back to the id field, is the difference between the ids. That leaves 16 of the 32 bits as
 * a check.
 */
bool icrc_check(struct route *route, const uint8_t *datagram, uint32_t length)
{
	uint32_t covered = length - ICRC_BYTES;
	uint32_t theirs;

	memcpy(&theirs, datagram + covered, sizeof(theirs));

	uint32_t difference = le32toh(theirs) ^ icrc_add(icrc_begin(route, datagram, length),
	                                                 datagram + BTH_BYTES, covered - BTH_BYTES);

	if (!difference || !gid_is_ipv4(&route->source))
		return !difference;
	difference = step_back(difference, IPV4_HEADER_BYTES - offsetof(struct iphdr, id) +
	                                           UDP_HEADER_BYTES + covered);
	if (difference >> 16)
		return false;
	route->id ^= __builtin_bswap16((uint16_t)difference);
	return true;
}
