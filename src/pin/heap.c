/*
 * Registered memory in glibc's heap. Any free() may trim the heap, with a system call that no hook
 * sees. A heap is trimmed from the top, so a region (a pin) is safe until a block on its last page
 * is freed. The pin is then marked unstable, and we check the heap's end after each free().
 *
 * Two filters let free() skip all other blocks with no lock. One has an entry for each page, and
 * one for each zone of 128 KiB. They are indexed by an address's low bits, called its alias.
 */
#include "pin/heap.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "pin/extent.h"

enum {
	HEAP_PAGE = 1 << HEAP_PAGE_BITS,
	HEAP_ZONE = 1 << HEAP_ZONE_BITS,
	LINE_BITS = 6,             /* a page has 64 cache lines */
	MAX_FILTERED_PAGES = 1024, /* the tree is quicker to search for a longer block */
	/* With the size's flag bits. Freeing a block this small never trims the heap. */
	FAST_BIN_BYTES = 128 + 8,
	THREAD_HEAP_BYTES = 64 << 20,
	MAX_WATCHES = 256,
	/*
	 * Added to the base of a heap that glibc may unmap whole, which is any but its arena's
	 * first.
	 */
	MAY_VANISH = 1,
};

/* How each heap of a thread's arena begins, in glibc 2.34 and later. */
struct heap_header {
	uintptr_t arena;
	uintptr_t previous;
	size_t size;
};

/* A heap that holds unstable pins. The pin lock guards changes, and free() reads without it. */
struct heap_watch {
	atomic_uintptr_t base;     /* 0 for the main heap */
	atomic_uintptr_t pins_end; /* the pins lie below this address */
};

extern void *__curbrk;

_Atomic uint32_t heap_page_filter[1 << (HEAP_ALIAS_BITS - HEAP_PAGE_BITS)];
_Atomic uint32_t heap_zone_filter[1 << (HEAP_ALIAS_BITS - HEAP_ZONE_BITS)];
atomic_size_t heap_page_filter_limit = HEAP_PAGE;
atomic_size_t heap_zone_filter_limit = HEAP_ZONE;

/* How many pins need each entry of the filters. An entry is cleared when the last has gone. */
static uint32_t page_users[ARRAY_SIZE(heap_page_filter)];
static uint32_t zone_users[ARRAY_SIZE(heap_zone_filter)];
/* For each entry of the page filter, the lines that pins cover in their last pages. */
static _Atomic uint64_t pinned_lines[ARRAY_SIZE(heap_page_filter)];
static struct heap_watch watches[MAX_WATCHES];
static atomic_uint watch_count;
static size_t unstable_pins;

static size_t entry_of(uintptr_t address)
{
	return heap_alias_of(address) >> HEAP_PAGE_BITS;
}

/*
 * Returns a bit for each cache line that the range touches. The range is not empty, and lies within
 * one page.
 */
static uint64_t cache_lines_of(struct range range)
{
	return UINT64_MAX << (range.start % HEAP_PAGE >> LINE_BITS) &
	       UINT64_MAX >> (63 - ((range.end - 1) % HEAP_PAGE >> LINE_BITS));
}

static struct range range_of(const struct pin *pin)
{
	return (struct range){ (uintptr_t)pin->address, (uintptr_t)pin->address + pin->length };
}

static struct range last_page_of(const struct pin *pin)
{
	struct range range = range_of(pin);

	range.start = max_u64(range.start, (range.end - 1) & -(uintptr_t)HEAP_PAGE);
	return range;
}

/*
 * Adds or removes one user of a filter entry. While it has users, the entry catches blocks that
 * start at or below `byte`.
 */
static void count_filter_user(_Atomic uint32_t *filter, uint32_t *users, unsigned bits,
                              uintptr_t byte, bool adds)
{
	uint32_t alias = heap_alias_of(byte);
	uint32_t entry = alias >> bits;

	if (adds) {
		users[entry]++;
		store_relaxed(&filter[entry], max_u32(load_relaxed(&filter[entry]), alias + 1));
	} else if (--users[entry] == 0) {
		store_relaxed(&filter[entry], 0);
	}
}

/*
 * Adds or removes a pin. A block that reaches its last page may start in the page or the zone
 * before, so those entries are counted too.
 */
static void count_in_filters(const struct pin *pin, bool adds)
{
	struct range last = last_page_of(pin);
	uintptr_t byte = last.end - 1;
	_Atomic uint64_t *lines = &pinned_lines[entry_of(byte)];

	count_filter_user(heap_page_filter, page_users, HEAP_PAGE_BITS, byte, adds);
	count_filter_user(heap_page_filter, page_users, HEAP_PAGE_BITS,
	                  (byte & -(uintptr_t)HEAP_PAGE) - 1, adds);
	count_filter_user(heap_zone_filter, zone_users, HEAP_ZONE_BITS, byte, adds);
	count_filter_user(heap_zone_filter, zone_users, HEAP_ZONE_BITS,
	                  (byte & -(uintptr_t)HEAP_ZONE) - 1, adds);
	if (adds)
		store_relaxed(lines, load_relaxed(lines) | cache_lines_of(last));
	else if (!page_users[entry_of(byte)])
		store_relaxed(lines, 0);
}

void heap_add_pin(struct pin *pin)
{
	count_in_filters(pin, true);
}

void heap_remove_pin(struct pin *pin)
{
	if (!pin->has_freed_block) {
		count_in_filters(pin, false);
	} else if (--unstable_pins == 0) {
		watch_count = 0;
		heap_page_filter_limit = HEAP_PAGE;
		heap_zone_filter_limit = HEAP_ZONE;
	}
}

bool heap_may_be_pinned(struct range block)
{
	if (range_length(block) > (size_t)MAX_FILTERED_PAGES * HEAP_PAGE)
		return true;
	for (struct range part = block; part.start < block.end; part.start = part.end) {
		uint64_t lines = load_relaxed(&pinned_lines[entry_of(part.start)]);

		part.end = min_u64(block.end, (part.start | (HEAP_PAGE - 1)) + 1);
		if (lines && (lines & cache_lines_of(part)))
			return true;
	}
	return false;
}

/* Returns false if what lies there is no header of a heap. */
static bool read_header(uintptr_t base, struct heap_header *header)
{
	return pin_copy_via_kernel(header, base, sizeof(*header), false, false) && header->arena &&
	       header->size && header->size <= THREAD_HEAP_BYTES && header->size % HEAP_PAGE == 0;
}

/* Returns where the heap ends now. This reads words that glibc changes under locks of its own. */
__attribute__((no_sanitize("thread"))) static uintptr_t end_of_heap(uintptr_t base)
{
	struct heap_header header;

	if (!base)
		return (uintptr_t)__curbrk;
	if (!(base & MAY_VANISH))
		return base + ((volatile struct heap_header *)base)->size;

	int saved_errno = errno;

	base -= MAY_VANISH;
	if (!read_header(base, &header))
		header.size = 0;
	errno = saved_errno;
	return base + header.size;
}

static void watch_heap(uintptr_t block, enum heap_kind kind, uintptr_t pins_end)
{
	uintptr_t base = kind == HEAP_THREAD ? block & -(uintptr_t)THREAD_HEAP_BYTES : 0;
	struct heap_header header = { 0 };
	unsigned index = 0;

	if (kind == HEAP_OTHER || (base && !read_header(base, &header)))
		return;
	base += header.previous ? MAY_VANISH : 0;
	if (block >= end_of_heap(base))
		return;
	while (index < watch_count && watches[index].base != base)
		index++;
	if (index == MAX_WATCHES)
		return;
	if (index < watch_count)
		pins_end = max_u64(pins_end, watches[index].pins_end);
	watches[index].base = base;
	watches[index].pins_end = min_u64(pins_end, end_of_heap(base));
	watch_count = max_u32(watch_count, index + 1);
	heap_page_filter_limit = FAST_BIN_BYTES;
	heap_zone_filter_limit = 0;
}

void heap_before_free(struct mapping_change *change, struct range block, enum heap_kind kind)
{
	const struct extent_filter stable = { .without = EXTENT_UNSTABLE | EXTENT_SET_ASIDE };
	int saved_errno = errno;

	if (!pin_lock_if_overlapping(change, block, stable.without))
		return;
	for (struct extent *extent; (extent = extent_find(block, stable));) {
		struct pin *pin = extent->pin;
		struct range range = { min_u64(block.start, (uintptr_t)pin->address),
			               max_u64(block.end, range_of(pin).end) };

		extents_mark(range, (struct extent_filter){ .pin = pin, .without = stable.without },
		             EXTENT_UNSTABLE, 0, change->release);
		watch_heap(block.start, kind, range_of(pin).end);
		if (!pin->has_freed_block) {
			count_in_filters(pin, false);
			unstable_pins++;
		}
		pin->has_freed_block = true;
	}
	pin_unlock();
	errno = saved_errno;
}

static void mark_lost(struct range pages)
{
	extents_mark(pages, (struct extent_filter){ .with = EXTENT_UNSTABLE }, EXTENT_LOST, 0,
	             NULL);
}

void heap_after_free(void)
{
	for (struct heap_watch *watch = watches; watch < watches + load_relaxed(&watch_count);
	     watch++) {
		uintptr_t base = load_relaxed(&watch->base);
		uintptr_t pins_end = load_relaxed(&watch->pins_end);
		uintptr_t end = pins_end > base ? end_of_heap(base) : pins_end;

		if (likely(end >= pins_end) || !pin_lock_unless_held())
			continue;

		int saved_errno = errno;

		/* The heap may have grown again, and been registered, while we waited. */
		end = end_of_heap(base);
		if (watch->base == base && end < watch->pins_end) {
			mark_lost(
				(struct range){ page_ceiling(end), page_ceiling(watch->pins_end) });
			watch->pins_end = end;
		}
		pin_unlock();
		errno = saved_errno;
	}
}

static void for_each_unstable_run(void (*visit)(struct range pages))
{
	int saved_errno = errno;
	struct range rest = ALL_MEMORY;

	if (!watch_count || !pin_lock_unless_held())
		return;
	for (const struct extent *extent;
	     (extent = extent_find(rest, (struct extent_filter){ .with = EXTENT_UNSTABLE }));) {
		struct range pages = range_intersection(rest, pages_around(extent->node.range));

		visit(pages);
		rest.start = pages.end;
	}
	pin_unlock();
	errno = saved_errno;
}

static void make_resident(struct range pages)
{
	syscall(SYS_madvise, pages.start, range_length(pages), MADV_POPULATE_READ);
}

static void lose_what_is_not_resident(struct range pages)
{
	size_t page = (size_t)getpagesize();
	unsigned char is_resident[256];

	for (size_t count; pages.start < pages.end; pages.start += count * page) {
		count = min_u64(sizeof(is_resident), range_length(pages) / page);
		if (syscall(SYS_mincore, pages.start, count * page, is_resident))
			continue;
		for (size_t i = 0; i < count; i++)
			if (!(is_resident[i] & 1))
				mark_lost((struct range){ pages.start + i * page,
				                          pages.start + (i + 1) * page });
	}
}

/*
 * malloc_trim() also drops free pages in the middle of a heap. To find out which, make them all
 * resident now, and see afterwards which no longer are.
 */
void heap_before_trim(void)
{
	for_each_unstable_run(make_resident);
}

void heap_after_trim(void)
{
	heap_after_free();
	for_each_unstable_run(lose_what_is_not_resident);
}
