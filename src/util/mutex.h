/*
 * The mutex of the driver and the device. A message takes seven locks, and glibc's mutex costs
 * about 70 instructions for each, against about 12 here. Critical sections are short, so a thread
 * spins briefly before it sleeps. No function here is a cancellation point or changes errno.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* All zeroes is unlocked. */
struct mutex {
	/* The holder's thread pointer, with its lowest bit set if another thread may be asleep. */
	atomic_uintptr_t holder;
};

/* A condition variable. All zeroes is ready for use, and its mutex guards `waiters`. */
struct condition {
	atomic_uint broadcasts;
	unsigned waiters;
};

void mutex_lock(struct mutex *mutex);
bool mutex_try_lock(struct mutex *mutex);
void mutex_unlock(struct mutex *mutex);

/* For a signal handler, which may have interrupted the holder. */
bool mutex_is_held_by_this_thread(const struct mutex *mutex);

/* The caller holds the mutex for both. A wait may end without a broadcast. */
void condition_wait(struct condition *condition, struct mutex *mutex);
void condition_broadcast(struct condition *condition);
