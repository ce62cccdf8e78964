/*
 * An engine runs some of the device's QPs, under a lock of its own and on a link of its own, so
 * that threads on different engines share nothing on the data path. A CQ joins an engine when it is
 * created. A QP joins its send CQ's engine, and never moves. Two engines reach each other as two
 * processes do.
 *
 * An engine runs on whichever thread posts, polls or issues a command, and otherwise on its
 * progress thread. A run is one hold of the lock. It has one or more rounds, each a pass
 * over doorbells, incoming packets, timers, outgoing packets, completions and events.
 */
#pragma once

#include "fault/points.h"
#include "ib/port_counters.h"
#include "nic/device.h"
#include "nic/gsi.h"
#include "nic/multicast.h"
#include "nic/port.h"
#include "util/timer.h"

enum {
	NIC_OWN_TIMERS = 3, /* for the fault rules and the port */
};

/* How long a tagged WQE (see fault/tag.h) waits for a peer that answers nothing at all. */
#define NIC_TIMEOUT_NS (500 * NS_PER_MS)

/* A doorbell that is rung without the engine's lock queues one of these for the next round. */
struct nic_pending_doorbell {
	struct nic_pending_doorbell *next;
	atomic_bool rung;
	void (*answer)(struct nic_pending_doorbell *doorbell);
};

struct nic_engine {
	struct ranked_lock lock; /* guards the link, the QPs, and every field that is not atomic */
	atomic_bool run_again;   /* a thread found the lock taken */
	atomic_uint waiters;     /* threads waiting for the lock; others do not try it meanwhile */
	atomic_uint refusals;    /* polls that found the lock taken, since the last run */
	_Atomic(struct nic_pending_doorbell *) pending_doorbells; /* a lock-free stack */

	struct link_sink sink;
	struct link *link;
	struct nic *nic;
	unsigned index;
	/* Copies of the device's pointers, to save a load. */
	const struct device_spec *spec;
	struct faults *faults;
	struct nic_keys *keys;

	bool has_siblings; /* the device has other engines */
	bool halted;       /* a fault has killed the device */
	bool is_unplugged; /* the engine has made its last run */
	/*
	 * The last run left no work, there is no fault rule, and the engine can run alone. Posts
	 * and polls then need no run for as long as the fast path (see fast_path.h) does all their
	 * work.
	 */
	bool is_calm;
	uint32_t runs_by_pollers;
	struct list ready;               /* QPs that may have something to send */
	struct list answering;           /* QPs with a pending response */
	struct list unpublished;         /* CQs with entries that the driver cannot see yet */
	struct list events[HW_EQ_COUNT]; /* notifiers that wait to be written to each EQ */
	struct timer_heap timers;
	struct list all_qps;
	struct list stalled;        /* QPs that a fault rule has stalled */
	struct list late_pieces;    /* see reorder.h */
	struct nic_port port;       /* each engine has a copy of the port's state */
	struct link_path *grantees; /* the paths ever granted direct access (see direct.h) */
	struct nic_gsi gsi;
	/* Effects of a rule that fired here, which are not yet copied to the other engines. */
	bool has_fired_conditions;
	struct fault_conditions fired_conditions;
	uint64_t random;
	struct pin_user pin_user;
	struct nic_groups groups;
	struct id_pool qpns; /* QP numbers, shifted right by HW_SUBTYPE_BITS */
	struct id_table qps;
	struct port_counters fallback_counters; /* if the counter file has no room */
};

/* Returns NULL if memory ran out. The caller adds it to the device. */
struct nic_engine *nic_engine_create(struct nic *nic, unsigned index, struct link *link);
void nic_engine_destroy(struct nic_engine *engine);

/*
 * How much a run does. Each includes those before it. A post only sends, because reading the peers'
 * rings would miss the cache.
 */
enum nic_run_scope {
	RUN_SEND,       /* only sends: after a post or a command */
	RUN_RECEIVE,    /* also receives, and checks the timers now and then: for a poller */
	RUN_TIMERS,     /* checks the timers every time */
	RUN_BACKGROUND, /* on the progress thread, or for a program that is about to sleep */
};

/* Makes a run. The caller holds the lock. Returns whether there was work. */
bool nic_engine_run(struct nic_engine *engine, enum nic_run_scope scope);

void nic_queue_doorbell(struct nic_engine *engine, struct nic_pending_doorbell *doorbell);
void nic_process_doorbells(struct nic_engine *engine);

static inline uint64_t nic_now_ns(const struct nic_engine *engine)
{
	return engine->link->ops->now_ns(engine->link);
}

static inline void nic_start_timer(struct nic_engine *engine, struct timer *timer,
                                   uint64_t delay_ns)
{
	timer_start(&engine->timers, timer, nic_now_ns(engine) + delay_ns);
}

/* Call this in a run that leaves work for the other engines. See run.h. */
static inline void nic_run_all_soon(struct nic_engine *engine)
{
	if (engine->has_siblings)
		engine->nic->must_run_all = true;
}
