/* Backs off from an optional step, such as spinning, while that step does not help. */
#pragma once

#include "util/barrier.h"
#include "util/base.h"

/* All zeroes skips no attempt. The counts are hints: threads that race may lose one. */
struct backoff {
	atomic_uint skipped;
	atomic_uint to_skip;
};

static inline bool backoff_should_try(struct backoff *backoff)
{
	uint32_t skipped = load_relaxed(&backoff->skipped);
	bool takes = skipped >= load_relaxed(&backoff->to_skip);

	store_relaxed(&backoff->skipped, takes ? 0 : skipped + 1);
	return takes;
}

/* Returns `has_helped`. At most `most` attempts in a row will be skipped. */
static inline bool backoff_note_outcome(struct backoff *backoff, bool has_helped, uint32_t most)
{
	uint32_t before = load_relaxed(&backoff->to_skip);

	store_relaxed(&backoff->to_skip, has_helped ? before / 2 : min_u32(before * 2 + 1, most));
	return has_helped;
}
