/* Backs off from an optional step, such as spinning, while that step does not help. */
#pragma once

#include "util/barrier.h"
#include "util/base.h"

/* All zeroes skips no attempt. The counts are hints: threads that race may lose one. */
struct backoff {
	atomic_uint passed_up;
	atomic_uint to_pass_up;
};

static inline bool backoff_takes_chance(struct backoff *backoff)
{
	uint32_t passed_up = load_relaxed(&backoff->passed_up);
	bool takes = passed_up >= load_relaxed(&backoff->to_pass_up);

	store_relaxed(&backoff->passed_up, takes ? 0 : passed_up + 1);
	return takes;
}

/* Returns `has_paid`. At most `most` attempts in a row will be skipped. */
static inline bool backoff_note_outcome(struct backoff *backoff, bool has_paid, uint32_t most)
{
	uint32_t before = load_relaxed(&backoff->to_pass_up);

	store_relaxed(&backoff->to_pass_up, has_paid ? before / 2 : min_u32(before * 2 + 1, most));
	return has_paid;
}
