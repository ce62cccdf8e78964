/*
 * Memory that is allocated piece by piece and freed as a whole. Each process of explore allocates
 * from one arena. A run's process uses one that it shares with its parent, at the same address, so
 * the parent reads the run's outcome in place, pointers and all.
 */
#pragma once

#include <stddef.h>
#include <string.h>

struct arena;

/* Returns NULL, with errno, if there is no room. */
struct arena *arena_create_shared(void);

/* From now on this process allocates from `arena`, and not from a private one. */
void arena_enter(struct arena *arena);

/* The first thing that was allocated from it. */
void *arena_first(struct arena *arena);

/* Gives back the address space that is not in use. Nothing more can be allocated from it. */
void arena_trim(struct arena *arena);
void arena_destroy(struct arena *arena);

/* These allocate from the current arena, and end the process if it is full. Memory is zeroed. */
void *arena_allocate(size_t size);
void *arena_copy(const void *bytes, size_t size);
char *arena_text(const char *text); /* NULL stays NULL */
__attribute__((format(printf, 1, 2))) char *arena_format(const char *format, ...);

/* The array starts out NULL, and moves to a larger one when its count reaches a power of two. */
#define ARENA_APPEND(array, count, item)                                          \
	do {                                                                      \
		if (((count) & ((count)-1)) == 0)                                 \
			(array) = arena_grow((array), (count), sizeof(*(array))); \
		(array)[(count)++] = (item);                                      \
	} while (0)

void *arena_grow(const void *array, size_t count, size_t item_size);
