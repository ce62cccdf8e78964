/* Copies to and from the program's buffers, made as a device would make them. */
#pragma once

#include <string.h>

#include "util/barrier.h"
#include "util/base.h"

enum {
	DMA_LARGE_BYTES = 8192
};

typedef void *dma_copy_fn(void *to, const void *from, size_t length);

/*
 * The C library's own memcpy. A sanitizer in the user's program would intercept the usual one, but
 * not the atomics that order it, and report races that hardware could never cause.
 */
extern dma_copy_fn *dma_memcpy;

/* The same, but quicker for a source that is in no cache of ours. */
extern dma_copy_fn *dma_copy_large;

/* Writes to memory without taking the lines from whichever core last read them. */
dma_copy_fn dma_copy_past_cache;

/* Call before the first copy. */
void dma_init(void);

/* For at most 16 bytes, without a call. The two halves overlap if they must. */
static ALWAYS_INLINE void dma_copy_small(uint8_t *to, const uint8_t *from, size_t length)
{
	if (length >= 8) {
		memcpy(to, from, 8);
		memcpy(to + length - 8, from + length - 8, 8);
	} else if (length >= 4) {
		memcpy(to, from, 4);
		memcpy(to + length - 4, from + length - 4, 4);
	} else if (length) {
		to[0] = from[0];
		to[length / 2] = from[length / 2];
		to[length - 1] = from[length - 1];
	}
}

/* The last word lands last and whole, for programs that spin on the end of a buffer. */
static inline void dma_copy_in_order(void *to, const void *from, size_t length)
{
	size_t tail = length >= 8 ? 8 : length >= 4 ? 4 : length >= 2 ? 2 : length;
	size_t body = length - tail;
	char *tail_to = (char *)to + body;
	const char *tail_from = (const char *)from + body;

	if (body)
		(body >= DMA_LARGE_BYTES ? dma_copy_large : dma_memcpy)(to, from, body);
	store_store_fence();
	if (tail == 8)
		memcpy(tail_to, tail_from, 8);
	else if (tail == 4)
		memcpy(tail_to, tail_from, 4);
	else if (tail == 2)
		memcpy(tail_to, tail_from, 2);
	else if (tail == 1)
		*tail_to = *tail_from;
}
