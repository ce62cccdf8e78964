/* Packet sequence numbers: 24 bits, wrapping, and comparable while less than 2^23 apart. */
#pragma once

#include "util/base.h"

#define PSN_MASK 0xffffffU
#define PSN_HALF 0x800000U

static inline uint32_t psn_add(uint32_t psn, uint32_t count)
{
	return (psn + count) & PSN_MASK;
}

static inline uint32_t psn_previous(uint32_t psn)
{
	return (psn - 1) & PSN_MASK;
}

/* How many steps lead forward from `from` to `to`. */
static inline uint32_t psn_distance(uint32_t from, uint32_t to)
{
	return (to - from) & PSN_MASK;
}

static inline bool psn_before(uint32_t a, uint32_t b)
{
	return psn_distance(b, a) >= PSN_HALF;
}

/*
 * How many PSNs `length` bytes take. An empty message takes one (InfiniBand Architecture
 * Specification, volume 1, 9.7.3.1).
 */
static inline uint32_t psn_count(uint32_t length, unsigned mtu_log2)
{
	return length ? ((length - 1) >> mtu_log2) + 1 : 1;
}

/* For an enum ibv_mtu, in which 1 is 256 bytes. */
static inline uint8_t mtu_log2_of(unsigned ibv_mtu)
{
	return (uint8_t)(ibv_mtu + 7);
}
