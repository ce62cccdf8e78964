/* Writes this process's steps to a ring that explore reads. See timeline.h. */
#include "diag/timeline.h"

#include "util/clock.h"

enum {
	POLLED_CQS = 64
};

struct timeline_file *timeline_file;

static _Atomic uint64_t first_fault; /* its serial, or 0 */
static _Atomic uint64_t actions;     /* the steps that were not empty polls */
/* Indexed by CQ number modulo its size: one more than `actions` at the last recorded poll. */
static _Atomic uint64_t polled_at[POLLED_CQS];

void timeline_start(struct timeline_file *file)
{
	timeline_file = file;
	first_fault = 0;
	actions++;
}

/* A program may poll millions of times, so a poll counts only if something has happened since. */
static bool is_repeated_poll(const struct step *step)
{
	if (step->type != STEP_EMPTY_POLL) {
		actions++;
		return false;
	}

	uint64_t now = actions + 1;

	return atomic_exchange(&polled_at[step->number % POLLED_CQS], now) == now;
}

static void store(struct logged_step *logged, uint64_t serial, const struct step *step)
{
	logged->serial = 0;
	logged->step = *step;
	logged->serial = serial;
}

void timeline_add(struct step step)
{
	if (is_repeated_poll(&step))
		return;
	step.time_ns = clock_now_ns();

	uint64_t serial = ++timeline_file->count;
	struct logged_step *slot = &timeline_file->ring[serial % TIMELINE_RING_SIZE];
	uint64_t old_serial = slot->serial;
	uint64_t place = old_serial + TIMELINE_AROUND_FAULT / 2 - first_fault;

	if (old_serial && first_fault && place < TIMELINE_AROUND_FAULT)
		store(&timeline_file->around_fault[place], old_serial, &slot->step);
	store(slot, serial, &step);
	if (step.type == STEP_FAULT)
		atomic_compare_exchange_strong(&first_fault, &(uint64_t){ 0 }, serial);
}
