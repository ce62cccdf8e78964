/*
 * The state that a process's channels, ids and devices share: one lock, and a timer thread.
 *
 * rcm.lock guards everything in this folder, and every connection manager (struct cm). It is taken
 * before any lock of the layers below, so their handlers may only try to take it. A thread runs the
 * connection managers before it unlocks, so a message is handled on the thread that received it.
 */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <semaphore.h>

#include "cm/cm.h"
#include "diag/explain.h"
#include "fabric/ports.h"
#include "os/handover.h"
#include "verbs/pause.h"

struct rcm {
	pthread_mutex_t lock;
	atomic_bool needs_cm_run; /* a connection manager has work to do */
	/* an object of another generation is the parent's, from before a fork */
	unsigned generation;
	atomic_uint channel_count;
	struct list destroyed_channels;           /* oldest first; kept to detect later use */
	atomic_bool librdmacm_would_know_devices; /* librdmacm does so in its first call */
	struct list devices;
	struct list wildcard_listeners; /* ids that listen on every device */
	struct list delayed_ids;        /* ids with an event that a fault rule delays */
	struct ports ports;
	uint32_t serial;
	uint64_t random;
	bool needs_device_update;
	bool lacks_a_device; /* a wildcard listener waits for a device to return */

	bool has_thread;
	pthread_t thread;
	sem_t wakeup;
	uint64_t wakeup_ns;
};

extern struct rcm rcm;

void rcm_lock(void);
void rcm_unlock(void);

/* Whether an object with that generation is still the parent's. */
static inline bool rcm_is_inherited(unsigned generation)
{
	handover_wait_if_pending(HANDOVER_WAIT_BRIEFLY);
	return generation != rcm.generation;
}

/* Runs the connection managers, or leaves that to the lock's holder. For the driver's handlers. */
void rcm_wake(void);

/* Starts the timer thread, which runs until exit. Needs the lock. Returns 0 or an errno. */
int rcm_start_thread(void);

static inline int rcm_set_errno_for(const char *function, int error)
{
	apply_pause_rule_on_return(VERB_RETURN_RDMA_CM);
	if (!error)
		return 0;
	explain_failed_verb(function, error);
	errno = error;
	return -1;
}

/* Converts an errno to the result of most librdmacm calls: 0, or -1 with errno set. */
#define rcm_set_errno(error) rcm_set_errno_for(__func__, error)

static inline int rcm_unlock_with(int error)
{
	rcm_unlock();
	return error;
}

#define rcm_unlock_and_set_errno(error) rcm_set_errno(rcm_unlock_with(error))
