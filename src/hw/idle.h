/* How a poller learns, with no lock and no call, that an engine has nothing to do. */
#pragma once

#include "util/barrier.h"
#include "util/base.h"

enum {
	HW_POLLS_PER_RUN = 128 /* one poll in this many runs the engine anyway, for its timers */
};

struct hw_idle_status {
	/*
	 * NULL while the engine is busy, or has just had traffic. Otherwise it points to a word
	 * that is 0 until a peer sends something. The word lasts as long as the device.
	 */
	_Atomic(const _Atomic uint64_t *) input;
	atomic_uint polls; /* a hint: threads that race may lose a count */
};

/* If this returns true, it has counted the poll, and the driver need not call poll(). */
static inline bool hw_poll_is_idle(struct hw_idle_status *status)
{
	const _Atomic uint64_t *input = load_relaxed(&status->input);

	if (!input || load_relaxed(input))
		return false;

	uint32_t polls = load_relaxed(&status->polls) + 1;

	if (polls % HW_POLLS_PER_RUN == 0)
		return false;
	store_relaxed(&status->polls, polls);
	return true;
}
