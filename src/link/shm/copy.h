/*
 * Chooses how to copy large payloads into one ring.
 *
 * Between cores that share a cache, an ordinary copy is about twice as fast as one that bypasses
 * it. Between cores that do not, it is about half as fast, since every line must first be taken
 * back from the reader. Virtual machines hide which it is and change it at will, so we time both.
 */
#pragma once

#include "pin/dma.h"

/* Smaller payloads are always copied the ordinary way. */
enum {
	COPY_TIMED_BYTES = 16 * 1024
};

/* All zeroes is the initial state. */
struct copy_chooser {
	bool bypassing;
	bool on_trial;
	uint32_t laps;      /* laps of the ring since this way of copying was chosen */
	uint32_t lap_bytes; /* timed in this lap */
	/* The lap's quickest copy, in nanoseconds per KiB; 0 before the first. */
	uint32_t lap_cost;
	uint32_t other_cost;
	uint64_t started_ns;
};

/* Call these around each copy of at least COPY_TIMED_BYTES. */
dma_copy_fn *copy_chooser_begin(struct copy_chooser *chooser);
void copy_chooser_end(struct copy_chooser *chooser, uint32_t length, uint32_t ring_bytes);
