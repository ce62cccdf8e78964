/* Pseudo-random numbers. */
#pragma once

#include <stdint.h>

/* SplitMix64, by Steele, Lea and Flood. Any state will do. Not for secrets. */
static inline uint64_t random_next(uint64_t *state)
{
	uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);

	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value ^ value >> 31;
}

/* Scales 32 random bits to the range from 0 to `limit` - 1, with no division. */
static inline uint32_t random_below(uint64_t *state, uint32_t limit)
{
	return (uint32_t)((random_next(state) >> 32) * limit >> 32);
}

/* A number that no other call, in any process, is likely to give. */
uint64_t random_unseeded(void);
