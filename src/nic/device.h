/* The state of one process's instance of the device, which all the files in nic/ share. */
#pragma once

#include "config/settings.h"
#include "fault/faults.h"
#include "hw/device.h"
#include "link/link.h"
#include "nic/eq.h"
#include "nic/gsi.h"
#include "nic/keys.h"
#include "nic/multicast.h"
#include "nic/port.h"
#include "util/id_table.h"
#include "util/lock.h"
#include "util/timer.h"

enum {
	NIC_OWN_TIMERS = 3
}; /* for the fault rules and the port */

/* How long a fault waits for a peer that answers nothing at all. */
#define NIC_TIMEOUT_NS (500 * NS_PER_MS)

/* A doorbell takes no lock, so it queues one of these for the device's next run to handle. */
struct nic_pending_doorbell {
	struct nic_pending_doorbell *next;
	atomic_bool rung;
	void (*answer)(struct nic_pending_doorbell *doorbell);
};

/* An annex runs some of the device's QPs under a lock of its own; see annex.h. */
struct nic_annexes {
	struct list busy;
	struct list spare;
	unsigned count;
	struct id_table by_qp;
};

struct nic {
	struct hw_device hw;
	struct link_sink sink;
	const struct device_spec *spec;
	struct link *link;
	struct faults *faults;
	struct nic_annex *as_annex; /* NULL in the device itself */

	_Atomic(struct nic_pending_doorbell *) pending_doorbells; /* a lock-free stack */
	atomic_bool run_again; /* a thread found the lock taken */
	atomic_uint waiters;   /* threads waiting for the lock; others do not try it meanwhile */
	atomic_uint refusals;  /* polls that found the lock taken, since the last run */
	/* Posts that found the lock taken, since an annex was last tried. */
	atomic_uint crowded_posts;

	/*
	 * Guards the fields below, the link, and each object that is not lent to an annex.
	 * Doorbells read the tables without it.
	 */
	struct ranked_lock lock;
	bool halted; /* a fault has killed the device */
	bool is_removed;
	uint32_t polls;
	struct list ready;       /* QPs that may have something to send */
	struct list answering;   /* QPs with a pending response */
	struct list unpublished; /* CQs with entries that the driver cannot see yet */
	struct timer_heap timers;
	struct list all_qps;
	struct list stalled;     /* QPs that a fault rule has stalled */
	struct list late_pieces; /* see reorder.h */
	struct nic_port port;
	struct link_path *grantees; /* the paths ever granted direct access (see direct.h) */
	struct nic_gsi gsi;
	uint32_t rules_revision; /* of the rule set that was last applied */
	struct timer rule_timer;
	uint64_t random;
	struct nic_eq eqs[HW_EQ_COUNT];
	struct nic_keys keys;
	struct pin_user pin_user;
	struct nic_groups groups;
	struct id_pool qpns; /* QP numbers, shifted right by HW_SUBTYPE_BITS */
	struct id_pool cq_ids;
	struct id_pool srq_ids;
	struct id_table qps;
	struct id_table cqs;
	struct id_table srqs;
	struct nic_annexes annexes;
};

void nic_doorbell(struct hw_device *hw, enum hw_doorbell offset, uint64_t value);
void nic_queue_doorbell(struct nic *nic, struct nic_pending_doorbell *doorbell);
void nic_process_doorbells(struct nic *nic);

int nic_execute(struct nic *nic, struct hw_command *command);

static inline uint64_t nic_now_ns(const struct nic *nic)
{
	return nic->link->ops->now_ns(nic->link);
}

static inline void nic_start_timer(struct nic *nic, struct timer *timer, uint64_t delay_ns)
{
	timer_start(&nic->timers, timer, nic_now_ns(nic) + delay_ns);
}
