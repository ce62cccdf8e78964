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

static void put(struct timer_heap *heap, struct timer *timer, uint32_t place)
{
	heap->timers[place] = timer;
	timer->place = place;
}

/* Fills the hole at `place` with `timer`, moving it up or down to where it belongs. */
static void settle(struct timer_heap *heap, struct timer *timer, uint32_t place)
{
	struct timer **timers = heap->timers;

	for (; place > 1 && timers[place / 2]->due_ns > timer->due_ns; place /= 2)
		put(heap, timers[place / 2], place);
	for (uint32_t child = place * 2; child <= heap->count; place = child, child *= 2) {
		if (child < heap->count && timers[child + 1]->due_ns < timers[child]->due_ns)
			child++;
		if (timers[child]->due_ns >= timer->due_ns)
			break;
		put(heap, timers[child], place);
	}
	put(heap, timer, place);
}

void timer_start(struct timer_heap *heap, struct timer *timer, uint64_t due_ns)
{
	uint32_t place = timer->place ? timer->place : ++heap->count;

	assert(place < heap->capacity);
	timer->due_ns = due_ns;
	settle(heap, timer, place);
}

void timer_stop(struct timer_heap *heap, struct timer *timer)
{
	if (!timer->place)
		return;

	struct timer *last = heap->timers[heap->count--];

	if (last != timer)
		settle(heap, last, timer->place);
	timer->place = 0;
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
