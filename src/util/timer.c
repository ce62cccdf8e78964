/* The binary heap of timers, with the earliest at its root. */
#include "util/timer.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

int timer_heap_reserve(struct timer_heap *heap, uint32_t count)
{
	if (count < heap->capacity)
		return 0;

	uint32_t capacity = round_up_pow2(count + 1);
	struct timer **timers = realloc(heap->timers, capacity * sizeof(struct timer *));

	if (!timers)
		return ENOMEM;
	heap->timers = timers;
	heap->capacity = capacity;
	return 0;
}

void timer_heap_destroy(struct timer_heap *heap)
{
	free(heap->timers);
}

static void put(struct timer_heap *heap, struct timer *timer, uint32_t index)
{
	heap->timers[index] = timer;
	timer->index = index;
}

/* Fills the hole at `index` with `timer`, moving it up or down to where it belongs. */
static void settle(struct timer_heap *heap, struct timer *timer, uint32_t index)
{
	struct timer **timers = heap->timers;

	for (; index > 1 && timers[index / 2]->due_ns > timer->due_ns; index /= 2)
		put(heap, timers[index / 2], index);
	for (uint32_t child = index * 2; child <= heap->count; index = child, child *= 2) {
		if (child < heap->count && timers[child + 1]->due_ns < timers[child]->due_ns)
			child++;
		if (timers[child]->due_ns >= timer->due_ns)
			break;
		put(heap, timers[child], index);
	}
	put(heap, timer, index);
}

void timer_start(struct timer_heap *heap, struct timer *timer, uint64_t due_ns)
{
	uint32_t index = timer->index ? timer->index : ++heap->count;

	assert(index < heap->capacity);
	timer->due_ns = due_ns;
	settle(heap, timer, index);
}

void timer_stop(struct timer_heap *heap, struct timer *timer)
{
	if (!timer->index)
		return;

	struct timer *last = heap->timers[heap->count--];

	if (last != timer)
		settle(heap, last, timer->index);
	timer->index = 0;
}

bool timer_heap_expire(struct timer_heap *heap, uint64_t now_ns)
{
	bool expired = false;

	while (timer_heap_next_ns(heap) <= now_ns) {
		struct timer *timer = heap->timers[1];

		timer_stop(heap, timer);
		timer->expire(timer);
		expired = true;
	}
	return expired;
}
