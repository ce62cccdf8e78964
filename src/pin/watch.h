/*
 * --check: notices a change that the device did not make to memory that the device is to fill.
 *
 * A watch keeps a digest of the memory, which pin_write_watched() compares before each write and
 * renews after it. Watches never overlap. One lock guards them all, and only the pin lock and the
 * diagnostic log's may be taken inside it.
 */
#pragma once

#include "pin/pin.h"
#include "util/range_tree.h"

enum {
	/* Only the start of a buffer is watched, since it is read twice for each packet. */
	PIN_WATCH_BYTES = 4096,
};

/* All zeroes is a watch that is off. */
struct pin_watch {
	struct range_node node;
	struct pinned memory;
	uint64_t digest;
	bool is_on;
	bool was_filled;
	bool was_changed;
};

/* Ends the watches that overlap this memory, with no result. */
void pin_watch_cancel(struct range range);

/* If the memory is watched already, that watch is cancelled instead. */
void pin_watch_start(struct pin_watch *watch, struct pinned memory, size_t length);

/*
 * Call this before the watch or its pin is freed. Returns whether both the device and something
 * else have written to the memory.
 */
bool pin_watch_stop(struct pin_watch *watch);

__attribute__((cold)) bool pin_write_watched(struct pin_user *user, struct pinned to,
                                             const void *from, size_t length);

/* Whether the memory is still where it was registered. */
bool pin_is_mapped(struct pinned memory, size_t length);

/* For a forked child. It keeps the watches only if it may take over its parent's devices. */
void pin_watches_after_fork(bool keeps_watches);

/*
 * Hashes memory so that a change to any one word changes the result. It reads as the device does,
 * unseen by a sanitizer.
 */
uint64_t pin_digest(struct pinned memory, size_t length);
