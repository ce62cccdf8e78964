/*
 * Regions in the heap of glibc's allocator, whose own system calls bypass our hooks.
 *
 * A freed block keeps its pages, and a registration cache may rightly go on using them. But any
 * later free() may trim the heap. So when a pinned block is freed, the pin becomes unstable: the
 * kernel makes its copies, so that they cannot raise a signal. From then on we check the end of
 * that heap after each free(), and mark the pages beyond it as lost.
 *
 * A heap is trimmed from the top, so a pin is safe until a block on its last page is freed. Two
 * filters mark those pages, so that free() can ignore most other blocks with no lock.
 */
#pragma once

#include "pin/change.h"

struct pin;

enum {
	HEAP_PAGE_BITS = 12,
	HEAP_ZONE_BITS =
		17, /* below the size from which glibc gives a block a mapping of its own */
	HEAP_ALIAS_BITS =
		28, /* addresses that agree in this many bits share the filters' entries */
};

/*
 * One filter has an entry for each page and the other for each zone. Each serves blocks no longer
 * than its unit. An address's alias is its low HEAP_ALIAS_BITS. A block whose alias is at or above
 * its entry's value overlaps no pin's last page.
 */
extern _Atomic uint32_t heap_page_filter[1 << (HEAP_ALIAS_BITS - HEAP_PAGE_BITS)];
extern _Atomic uint32_t heap_zone_filter[1 << (HEAP_ALIAS_BITS - HEAP_ZONE_BITS)];

/* The longest blocks that each filter may pass. They are lower while a heap is watched. */
extern atomic_size_t heap_page_filter_limit;
extern atomic_size_t heap_zone_filter_limit;

static inline uint32_t heap_alias_of(uintptr_t address)
{
	return address % (1 << HEAP_ALIAS_BITS);
}

/* Whether free() need not tell us of the block. */
static inline bool heap_can_ignore(uintptr_t block, size_t size)
{
	uint32_t alias = heap_alias_of(block);

	if (likely(size <= load_relaxed(&heap_page_filter_limit)))
		return alias >= load_relaxed(&heap_page_filter[alias >> HEAP_PAGE_BITS]);
	return size <= load_relaxed(&heap_zone_filter_limit) &&
	       alias >= load_relaxed(&heap_zone_filter[alias >> HEAP_ZONE_BITS]);
}

/* Whether the block may lie on a pin's last page. It takes no lock. */
bool heap_may_be_pinned(struct range block);

enum heap_kind {
	HEAP_MAIN,   /* ends at the program break */
	HEAP_THREAD, /* of another arena */
	HEAP_OTHER,  /* of another allocator, whose end we cannot see */
};

void heap_before_free(struct mapping_change *change, struct range block, enum heap_kind kind);

void heap_after_free(void);

/* malloc_trim() also drops free pages in the middle of a heap. */
void heap_before_trim(void);
void heap_after_trim(void);

/* The pin lock is held for these two. */
void heap_add_pin(struct pin *pin);
void heap_remove_pin(struct pin *pin);
