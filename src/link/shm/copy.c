/* Times the two ways of copying, over whole laps of the ring, and picks the quicker. */
#include "link/shm/copy.h"

#include "util/clock.h"

enum {
	/* The first lap still finds the cache lines as the other way of copying left them. */
	TRIAL_LAPS = 2,
	SETTLED_LAPS = 64,
};

dma_copy_fn *copy_chooser_begin(struct copy_chooser *chooser)
{
	chooser->started_ns = clock_now_ns();
	return chooser->bypassing ? dma_copy_past_cache : dma_memcpy;
}

static void switch_over(struct copy_chooser *chooser, bool on_trial)
{
	chooser->bypassing = !chooser->bypassing;
	chooser->on_trial = on_trial;
	chooser->other_cost = chooser->lap_cost;
	chooser->laps = 0;
}

static void end_lap(struct copy_chooser *chooser)
{
	if (++chooser->laps < TRIAL_LAPS)
		return;
	if (chooser->on_trial && chooser->lap_cost > chooser->other_cost)
		switch_over(chooser, false);
	else if (chooser->on_trial)
		chooser->on_trial = false;
	else if (chooser->laps >= SETTLED_LAPS || chooser->lap_cost > chooser->other_cost)
		switch_over(chooser, true);
}

/* The quickest copy stands for the lap, so that one interrupt does not sway the choice. */
void copy_chooser_end(struct copy_chooser *chooser, uint32_t length, uint32_t ring_bytes)
{
	uint64_t cost = (clock_now_ns() - chooser->started_ns) * 1024 / length + 1;

	if (chooser->lap_cost == 0 || cost < chooser->lap_cost)
		chooser->lap_cost = (uint32_t)min_u64(cost, UINT32_MAX);
	chooser->lap_bytes += length;
	if (chooser->lap_bytes < ring_bytes)
		return;
	end_lap(chooser);
	chooser->lap_bytes = chooser->lap_cost = 0;
}
