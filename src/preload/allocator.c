/*
 * The hooks on free() and its kin, for the allocators whose own system calls bypass our hooks:
 * glibc's and the sanitizers'. Others, such as jemalloc and tcmalloc, are seen in mappings.c.
 *
 * They keep registered memory (pins; see pin/pin.h and pin/heap.h) reachable when the program frees
 * it.
 */
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <malloc.h>
#include <stdlib.h>

#include "os/mapping.h"
#include "pin/dma.h"
#include "pin/heap.h"
#include "preload/mappings.h"
#include "preload/next.h"

/* glibc keeps this before each block. */
struct chunk {
	size_t mapping_offset; /* of a block that has a mapping to itself */
	size_t size;           /* from this header on, with the flags below in its lowest bits */
};

enum {
	CHUNK_IS_MAPPED = 2,
	CHUNK_IN_THREAD_ARENA = 4,
	CHUNK_FLAGS = 7,
	SANITIZER_MAPS_ABOVE = 128 * 1024, /* a larger block has a mapping to itself */
};

/* A sanitizer in the program defines these. */
__attribute__((weak)) int
__sanitizer_install_malloc_and_free_hooks(void (*on_malloc)(const volatile void *, size_t),
                                          void (*on_free)(const volatile void *));
__attribute__((weak)) int __sanitizer_get_ownership(const volatile void *block);
__attribute__((weak)) size_t __sanitizer_get_allocated_size(const volatile void *block);

static void free_before_start(void *block);

static void (*next_free)(void *block) = free_before_start;
/*
 * Blocks above this address have glibc's header. It is 0 with glibc's allocator. With any other it
 * is the highest address, so that one comparison skips every block.
 */
static uintptr_t glibc_blocks_above = UINTPTR_MAX;

/* free() until the constructor has run. dlsym() may itself free a block, which is then leaked. */
__attribute__((no_sanitize("address", "thread"))) static void free_before_start(void *block)
{
	static _Thread_local __attribute__((tls_model("initial-exec"))) volatile bool is_looking;

	if (!block || is_looking)
		return;
	is_looking = true;

	void (*found)(void *) = NEXT(free);

	is_looking = false;
	found(block);
}

static inline struct chunk *chunk_of(void *block)
{
	return (struct chunk *)block - 1;
}

static struct range bytes_of(void *block)
{
	uintptr_t end = (uintptr_t)chunk_of(block) + (chunk_of(block)->size & ~(size_t)CHUNK_FLAGS);

	/* A block in a heap also has the use of the next header's first word. */
	return (struct range){ (uintptr_t)block,
		               end + (chunk_of(block)->size & CHUNK_IS_MAPPED ? 0
		                                                              : sizeof(size_t)) };
}

static inline __attribute__((always_inline)) bool can_ignore(void *block)
{
	return unlikely((uintptr_t)block <= glibc_blocks_above) ||
	       likely(heap_can_ignore((uintptr_t)block, chunk_of(block)->size));
}

static void before_free(void *block, struct mapping_change change)
{
	struct chunk header = *chunk_of(block);

	if (header.size & CHUNK_IS_MAPPED) {
		pins_before_unmap(
			&change, (struct range){ (uintptr_t)chunk_of(block) - header.mapping_offset,
		                                 bytes_of(block).end });
		/*
		 * The header's page may have been moved away to keep it for the device, and free()
		 * is yet to read it.
		 */
		if (change.release)
			*chunk_of(block) = header;
	} else {
		heap_before_free(&change, bytes_of(block),
		                 header.size & CHUNK_IN_THREAD_ARENA ? HEAP_THREAD : HEAP_MAIN);
	}
	pins_after_change(&change, true, 0);
}

static bool may_be_pinned(void *block)
{
	return HAS_PINS &&
	       ((chunk_of(block)->size & CHUNK_IS_MAPPED) || heap_may_be_pinned(bytes_of(block)));
}

__attribute__((noinline)) static void free_watching_pins(void *block, const void *caller)
{
	if (may_be_pinned(block))
		before_free(block, (struct mapping_change){ .function = "free", .caller = caller });
	next_free(block);
	heap_after_free();
}

EARLY_HOOK void free(void *block)
{
	if (likely(can_ignore(block)))
		next_free(block);
	else
		free_watching_pins(block, __builtin_return_address(0));
}

/*
 * realloc() of a block with a mapping to itself. glibc shrinks such a block in place. It would grow
 * it with an mremap() that no hook sees, so a registered one is copied here instead.
 */
static void *reallocate_mapped(void *block, size_t size, struct mapping_change change)
{
	struct range bytes = bytes_of(block);

	if (size <= range_length(bytes) - sizeof(struct chunk)) {
		/*
		 * The end of the mapping once glibc has rounded the size, with its header, to 16
		 * bytes.
		 */
		uintptr_t end = page_ceiling(bytes.start + ((size + sizeof(size_t) + 15) & ~15UL) -
		                             sizeof(size_t));

		pins_before_unmap(&change, (struct range){ end, bytes.end });
		block = NEXT(realloc)(block, size);
		pins_after_change(&change, block, 0);
		return block;
	}
	if (size <= range_length(bytes))
		return block;
	if (!pins_overlap(pages_around(bytes)))
		return NEXT(realloc)(block, size);

	void *larger = malloc(size);

	if (larger) {
		dma_memcpy(larger, block, range_length(bytes));
		before_free(block, change);
		next_free(block);
	}
	return larger;
}

__attribute__((noinline)) static void *reallocate_watching_pins(void *block, size_t size,
                                                                struct mapping_change change)
{
	if (HAS_PINS && size && (chunk_of(block)->size & CHUNK_IS_MAPPED))
		return reallocate_mapped(block, size, change);
	if (may_be_pinned(block))
		before_free(block, change);
	block = NEXT(realloc)(block, size);
	heap_after_free();
	return block;
}

EARLY_HOOK void *realloc(void *block, size_t size)
{
	return can_ignore(block) ? NEXT(realloc)(block, size)
	                         : reallocate_watching_pins(block, size, CHANGE_BY(realloc));
}

EXPORT int malloc_trim(size_t padding)
{
	heap_before_trim();

	int result = NEXT(malloc_trim)(padding);

	heap_after_trim();
	return result;
}

static void on_sanitizer_malloc(const volatile void *block, size_t size)
{
}

/*
 * The sanitizer unmaps a large block when it leaves quarantine, and uses a small one again. It also
 * frees one while it sets a new thread up, when no instrumented code may touch that thread's stack.
 */
__attribute__((no_sanitize("address", "thread"))) static void
on_sanitizer_free(const volatile void *block)
{
	if (!HAS_PINS || !__sanitizer_get_ownership(block))
		return;

	struct mapping_change change = CHANGE_BY(free);
	struct range bytes = { (uintptr_t)block,
		               (uintptr_t)block + __sanitizer_get_allocated_size(block) };

	if (range_length(bytes) > SANITIZER_MAPS_ABOVE)
		pins_before_destroy(&change, pages_around(bytes));
	else if (heap_may_be_pinned(bytes))
		heap_before_free(&change, bytes, HEAP_OTHER);
	else
		return;
	pins_after_change(&change, true, 0);
}

__attribute__((constructor)) static void find_allocator(void)
{
	void *libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);

	next_free = NEXT(free);
	if (__sanitizer_install_malloc_and_free_hooks)
		__sanitizer_install_malloc_and_free_hooks(on_sanitizer_malloc, on_sanitizer_free);
	else if (libc && (void *)next_free == dlsym(libc, "free"))
		glibc_blocks_above = 0;
}
