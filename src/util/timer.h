/* Timers in a binary heap. It reads no clock, and the owner serialises access. */
#pragma once

#include "util/base.h"
#include "util/clock.h"

struct timer {
	uint64_t due_ns;
	uint32_t index; /* in the heap, counted from 1; 0 while stopped */
	void (*expire)(struct timer *timer);
};

/* All zeroes is an empty heap. */
struct timer_heap {
	struct timer **timers;
	uint32_t count;
	uint32_t capacity;
};

/* Makes room for `count` running timers, so that starting one cannot fail. Returns 0 or ENOMEM. */
int timer_heap_reserve(struct timer_heap *heap, uint32_t count);
void timer_heap_destroy(struct timer_heap *heap);

/* Stops and expires each timer that is due. Returns whether there was one. */
bool timer_heap_expire(struct timer_heap *heap, uint64_t now_ns);

/* Moves the timer if it is running already. */
void timer_start(struct timer_heap *heap, struct timer *timer, uint64_t due_ns);
void timer_stop(struct timer_heap *heap, struct timer *timer);

static inline bool timer_is_running(const struct timer *timer)
{
	return timer->index != 0;
}

static inline uint64_t timer_heap_next_ns(const struct timer_heap *heap)
{
	return heap->count ? heap->timers[1]->due_ns : TIME_NEVER;
}
