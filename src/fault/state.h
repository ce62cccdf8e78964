/* Where one rule stands. Private to this folder; the set's lock guards it all. */
#pragma once

#include "fault/points.h"

#define ALL_DEVICES UINT32_MAX

struct fault_state {
	struct list link;
	const struct fault_rule *rule;
	bool gated;    /* `at=` has not come */
	bool timed;    /* it strikes as soon as it is not gated */
	bool finished; /* healed or removed */
	uint64_t seen;
	uint64_t firings;
	uint32_t pending; /* triggered and yet to fire: traps, and calls that wait for a subject */
	uint32_t primed;  /* those calls */
	uint64_t random;

	bool in_force;
	uint64_t ends_ns;    /* TIME_NEVER unless `for=` or a stage is running */
	uint32_t devices;    /* a bit for each on which it is in force */
	uint8_t stages_left; /* of a removed device that is returning: its port, and its addresses
	                      */

	uint32_t ordered; /* a bit for each device that has yet to take its order */
	uint32_t order_qpn;
	bool order_has_fired;
};

struct pending_fault {
	struct fault_state *state; /* NULL while free */
	uint32_t qpn;
	uint16_t next;
	bool fires; /* or else it is only within an earlier firing's `for=` */
};

/* Taking the lock also brings the rules up to the present. */
void faults_lock(struct faults *faults);
void faults_unlock(struct faults *faults);

/* Whether it may trigger once more. */
bool fault_has_firings_left(const struct fault_state *state);

void fault_fire(struct faults *faults, struct fault_state *state, const struct fault_context *site);
void fault_request(struct faults *faults, struct fault_state *state, uint32_t devices,
                   uint32_t qpn);

static inline bool fault_targets_device(enum fault_kind kind)
{
	return kind < FAULT_KILL;
}

static inline bool fault_targets_qp(enum fault_kind kind)
{
	return kind > FAULT_KILL && kind < FAULT_CQE_ERROR;
}

static inline bool fault_needs_subject(enum fault_kind kind)
{
	return kind >= FAULT_CQE_ERROR;
}

static inline uint32_t fault_device_bits(const struct device_spec *device)
{
	return device ? 1U << device->index : ALL_DEVICES;
}

/* Where it finds what it strikes, or with no `verb=` what it counts. */
static inline enum fault_point fault_subject_point(const struct fault_rule *rule)
{
	if (fault_kind_is_of_link(rule->kind))
		return POINT_PACKET;
	if (fault_kind_is_of_cm(rule->kind))
		return POINT_CONNECTION;
	if (rule->kind == FAULT_EVENT_DROP || rule->kind == FAULT_EVENT_DELAY)
		return POINT_EVENT;
	if (rule->kind == FAULT_VERB_FAIL)
		return POINT_VERB;
	if (rule->op == FAULT_OP_RECV || rule->op == FAULT_OP_INCOMING)
		return rule->op == FAULT_OP_RECV ? POINT_RECV : POINT_INCOMING;
	return POINT_WR;
}
