/*
 * What a process's channels, ids and devices share: one lock, and a thread that keeps time.
 *
 * The lock guards all of this folder and every connection manager. It is outside every lock of the
 * layers below, whose handlers only try it. Whoever lets go of it first runs the managers, so a
 * message is handled on the thread that received it.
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

struct rcm {
	pthread_mutex_t lock;
	atomic_bool is_due;  /* a manager wants to run */
	unsigned generation; /* of forks; what has another is the parent's */
	unsigned channels;
	struct list
		destroyed_channels; /* oldest first; kept so that a use of one can be reported */
	atomic_bool has_looked_for_devices; /* as librdmacm does in its first call */
	struct list devices;
	struct list wildcards; /* ids that listen on every device */
	struct list late_ids;  /* with an event that a fault is holding back */
	struct ports ports;
	uint32_t serial;
	uint64_t random;
	bool needs_upkeep;
	bool lacks_a_device; /* a wildcard listener waits for one */

	bool has_thread;
	pthread_t thread;
	sem_t alarm;
	uint64_t alarm_ns;
};

extern struct rcm rcm;

void rcm_lock(void);
void rcm_unlock(void);

/* Whether an object with that generation is still the parent's. */
static inline bool rcm_is_inherited(unsigned generation)
{
	handover_settle(HANDOVER_WELCOME);
	return generation != rcm.generation;
}

/* For a driver's handler. */
void rcm_wake(void);

/* With the lock held. The thread lasts until exit. Returns 0 or an errno. */
int rcm_start_thread(void);

static inline int rcm_result(const char *function, int error)
{
	if (!error)
		return 0;
	explain_failed_verb(function, error);
	errno = error;
	return -1;
}

/* How most of librdmacm's calls end. */
#define result_of(error) rcm_result(__func__, error)

static inline int rcm_unlock_with(int error)
{
	rcm_unlock();
	return error;
}

#define rcm_leave(error) result_of(rcm_unlock_with(error))
