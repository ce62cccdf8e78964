/* The timer heap, against a plain array. */
#include "support/test.h"
#include "util/timer.h"

enum {
	TIMERS = 100
};

static struct timer timers[TIMERS];
static uint64_t wanted_ns[TIMERS]; /* TIME_NEVER while stopped */

static uint64_t earliest_ns(void)
{
	uint64_t earliest = TIME_NEVER;

	for (size_t i = 0; i < TIMERS; i++)
		earliest = min_u64(earliest, wanted_ns[i]);
	return earliest;
}

static void expect_to_be_earliest(struct timer *timer)
{
	assert_false(timer_is_running(timer));
	assert_int_equal(wanted_ns[timer - timers], earliest_ns());
	wanted_ns[timer - timers] = TIME_NEVER;
}

TEST(timers_expire_in_order_however_they_are_started_moved_and_stopped)
{
	struct timer_heap heap = { 0 };
	uint32_t seed = 1;

	assert_int_equal(timer_heap_reserve(&heap, TIMERS), 0);
	for (size_t i = 0; i < TIMERS; i++) {
		timers[i] = (struct timer){ .expire = expect_to_be_earliest };
		wanted_ns[i] = TIME_NEVER;
	}
	for (uint64_t now_ns = 0; now_ns < 10000; now_ns++) {
		uint32_t i = random_below(&seed, TIMERS);

		if (random_below(&seed, 4)) {
			wanted_ns[i] = now_ns + random_below(&seed, 300);
			timer_start(&heap, &timers[i], wanted_ns[i]);
		} else {
			wanted_ns[i] = TIME_NEVER;
			timer_stop(&heap, &timers[i]);
		}
		assert_int_equal(timer_heap_next_ns(&heap), earliest_ns());

		bool any_is_due = earliest_ns() <= now_ns;

		assert_int_equal(timer_heap_expire(&heap, now_ns), any_is_due);
		assert_true(earliest_ns() > now_ns);
	}
	timer_heap_destroy(&heap);
}
