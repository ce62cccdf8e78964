/*
 * Arenas: memory that is allocated piece by piece, and freed as a whole. Each run's process builds
 * its outcome in one that it shares with its parent, at the same address, so the parent reads the
 * outcome in place.
 */
#include "tool/explore/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tool/common/memory.h"

/* Only the pages that are touched cost memory. A call site takes about 300 bytes. */
#define ARENA_SIZE ((size_t)512 << 20)

struct arena {
	size_t size;
	size_t used;
	_Alignas(max_align_t) char bytes[];
};

static struct arena *current;

static struct arena *create(int sharing)
{
	struct arena *arena = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE,
	                           sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (arena == MAP_FAILED)
		return NULL;
	*arena = (struct arena){ .size = ARENA_SIZE, .used = sizeof(*arena) };
	return arena;
}

struct arena *arena_create_shared(void)
{
	return create(MAP_SHARED);
}

void arena_enter(struct arena *arena)
{
	current = arena;
}

void *arena_first(struct arena *arena)
{
	return arena->bytes;
}

static size_t round_up(size_t size, size_t unit)
{
	return (size + unit - 1) / unit * unit;
}

void arena_trim(struct arena *arena)
{
	size_t size = round_up(arena->used, (size_t)getpagesize());

	munmap((char *)arena + size, arena->size - size);
	arena->size = arena->used = size;
}

void arena_destroy(struct arena *arena)
{
	munmap(arena, arena->size);
}

void *arena_allocate(size_t size)
{
	if (!current)
		current = memory_or_exit(create(MAP_PRIVATE));

	char *start = (char *)current + current->used;

	memory_or_exit(size <= current->size - current->used ? start : NULL);
	current->used += round_up(size, _Alignof(max_align_t));
	return start;
}

void *arena_copy(const void *bytes, size_t size)
{
	return size ? memcpy(arena_allocate(size), bytes, size) : NULL;
}

char *arena_text(const char *text)
{
	return text ? arena_copy(text, strlen(text) + 1) : NULL;
}

char *arena_format(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);

	char *text = vformat_or_exit(format, arguments);
	char *copy = arena_text(text);

	va_end(arguments);
	free(text);
	return copy;
}

void *arena_grow(const void *array, size_t count, size_t item_size)
{
	void *larger = arena_allocate((count ? 2 * count : 1) * item_size);

	return count ? memcpy(larger, array, count * item_size) : larger;
}
