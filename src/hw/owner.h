/*
 * Owner bits tell the driver which entries of a CQ or EQ are new.
 *
 * In a ring of N entries the indices start at N, and the device stamps each entry with its lap,
 * modulo 8, in the top bits of its last word. So zeroed memory reads as empty. The device stores
 * that word last, with release order; the driver loads it first, with acquire order.
 */
#pragma once

#include "util/base.h"

#define HW_OWNER_SHIFT 29
#define HW_OWNER_MASK (7U << HW_OWNER_SHIFT)
#define HW_OWNER_LAPS 8U

enum hw_entry_state {
	HW_ENTRY_ABSENT,
	HW_ENTRY_NEW,
	HW_ENTRY_OVERFLOWED, /* the device has overwritten this entry on a later lap */
};

/* `entries` is a power of two. */
static inline uint32_t hw_owner_stamp(uint32_t index, uint32_t entries)
{
	return (index >> __builtin_ctz(entries)) << HW_OWNER_SHIFT;
}

static inline bool hw_entry_is_absent(uint32_t word, uint32_t index, uint32_t entries)
{
	return (word & HW_OWNER_MASK) == hw_owner_stamp(index - entries, entries);
}

static inline enum hw_entry_state hw_entry_state(uint32_t word, uint32_t index, uint32_t entries)
{
	if ((word & HW_OWNER_MASK) == hw_owner_stamp(index, entries))
		return HW_ENTRY_NEW;
	return hw_entry_is_absent(word, index, entries) ? HW_ENTRY_ABSENT : HW_ENTRY_OVERFLOWED;
}
