/* Follows a run's processes: their signals, their output, and whether they get anywhere. */
#pragma once

#include "tool/explore/run/output.h"
#include "tool/explore/run/run_state.h"
#include "util/clock.h"

/* Processes that have done nothing on the device for this long have dealt with what came before. */
#define SETTLED_NS (30 * NS_PER_MS)

/* What run/stuck.c keeps between its calls. */
struct stuck_check {
	uint64_t limit_ns;
	uint64_t next_inspection_ns; /* how long the run must have been quiet */
	bool has_confirmation_limit; /* the limit is that of a confirmation */
	struct hash_set awaited;   /* the ids of the stalls whose deadlines have been waited for */
	uint64_t deadline_ns;      /* the last of those */
	bool is_awaiting_deadline; /* and nothing has happened meanwhile */
	bool has_awaited_ending;   /* see await_ending() */
	/* From the last inspection, if nothing has happened since. */
	struct observation_list stalls;
	bool had_ended_process;
};

/* Its times are on the run's own clock, which starts at 0 and stops while threads wait for a CPU.
 */
struct watch {
	struct run_state run_state;
	struct output output;
	struct stuck_check stuck;
	int signal_fd;
	bool is_interrupted;
	bool is_ending; /* nothing more is judged */
	pid_t test;     /* the command's process, the last time that it was started */
	pid_t healer;   /* see watch_heal() */

	uint64_t ticked_ns; /* this one is on the machine's clock */
	uint64_t now_ns;
	uint64_t starved_ns;
	uint64_t phase_ns;    /* when the present watch_until() began */
	uint64_t fired_ns;    /* when a fault last fired, or 0 */
	uint64_t ended_ns;    /* when the test did, or 0 */
	uint64_t deferred_ns; /* when a daemon's stop request was put off, or 0 */
	uint64_t successes;
	uint64_t advanced_ns; /* when a WR last succeeded */
	uint64_t activity;    /* changes with anything that the processes do on the device */
	uint64_t changed_ns;
	uint64_t next_idle_check_ns;
};

/* Returns 0 or an errno. */
int watch_open(struct watch *watch);

/* Returns false if the run got stuck or was interrupted first. Each call has a timeout of its own.
 */
bool watch_until(struct watch *watch, bool (*is_done)(struct watch *watch));

/* Waits up to a few milliseconds for something to happen, and deals with it. */
void watch_serve(struct watch *watch);

/* Advances the clock, and reads what the processes have recorded. */
void watch_tick(struct watch *watch);

static inline uint64_t watch_quiet_ns(const struct watch *watch)
{
	return watch->now_ns - watch->changed_ns;
}

/* Whether the daemons have dealt with the test and wait for more, so that they can be stopped. */
bool watch_daemons_are_idle(struct watch *watch);

/* Starts to heal the faults. `healer` ends when that is done. */
void watch_heal(struct watch *watch);
