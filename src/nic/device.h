/* One process's instance of the device: the state that its engines (see engine.h) share. */
#pragma once

#include "config/settings.h"
#include "fault/faults.h"
#include "hw/device.h"
#include "link/link.h"
#include "nic/eq.h"
#include "nic/keys.h"
#include "util/id_table.h"
#include "util/lock.h"
#include "util/timer.h"

struct nic {
	struct hw_device hw;
	const struct device_spec *spec;
	struct faults *faults;

	atomic_bool must_run_all;   /* the next run needs every engine; see run.h */
	atomic_uint rules_revision; /* of the rule set that was last applied */
	atomic_bool is_removed;
	atomic_uint unplugged_engines;
	struct timer rule_timer; /* on the first engine */

	/*
	 * A thread needs every engine's lock to change these, and any one to read them. Doorbells
	 * read the tables with no lock.
	 */
	atomic_uint engine_count;
	struct nic_engine *engines[HW_MAX_ENGINES];
	atomic_bool has_shared_cq; /* a QP has been given a receive CQ of another engine */
	struct nic_keys keys;
	uint32_t recent_keys[GRANTED_KEYS]; /* to grant to a new peer; see direct.h */
	uint32_t qp_count;
	uint32_t attachment_count; /* of QPs to multicast groups */
	struct id_pool cq_ids;
	struct id_pool srq_ids;
	struct id_table cqs;
	struct id_table srqs;

	struct ranked_lock atomic_lock; /* for the atomics that the CPU's instructions cannot do */
	struct ranked_lock eq_lock;     /* guards the writing of EQEs */
	struct nic_eq eqs[HW_EQ_COUNT];
};

#define nic_for_each_engine(engine, nic)                                                     \
	for (struct nic_engine *const *engine##_at = (nic)->engines, *engine;                \
	     engine##_at != (nic)->engines + (nic)->engine_count && (engine = *engine##_at); \
	     engine##_at++)

static inline struct nic *nic_of(struct hw_device *hw)
{
	return container_of(hw, struct nic, hw);
}

/* Whether a WR on one engine can change what another reads: a CQ, or a window's key. */
static inline bool nic_engines_share_state(const struct nic *nic)
{
	return nic->has_shared_cq || nic->keys.window_count;
}

void nic_doorbell(struct hw_device *hw, enum hw_doorbell offset, uint64_t value);

/* Needs every engine's lock. */
int nic_execute(struct nic *nic, struct hw_command *command);
