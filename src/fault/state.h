/* Where one rule stands. Private to this folder; the set's lock guards it all. */
#pragma once

#include "fault/points.h"

#define ALL_DEVICES UINT32_MAX

struct fault_state {
	struct list link;
	const struct fault_rule *rule;
	bool awaits_start;   /* `at=` has not come */
	bool fires_at_start; /* it strikes as soon as it is not gated */
	bool finished;       /* healed or removed */
	uint64_t seen;
	uint64_t firings;
	uint32_t pending; /* triggered and yet to fire: traps, and calls that wait for a subject */
	uint32_t awaiting_subject; /* those calls */
	uint64_t random;

	bool in_force;
	uint64_t ends_ns;    /* TIME_NEVER unless `for=` or a stage is running */
	uint32_t devices;    /* a bit for each on which it is in force */
	uint8_t stages_left; /* of a removed device that is returning: its port, and its addresses
	                      */

	uint32_t requested_devices; /* a bit for each device that has yet to take its order */
	uint32_t request_qpn;
	bool request_has_fired;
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

void fault_fire(struct faults *faults, struct fault_state *state,
                const struct fault_context *context);
void fault_request(struct faults *faults, struct fault_state *state, uint32_t devices,
                   uint32_t qpn);

static inline bool fault_rule_matches_device(const struct fault_rule *rule,
                                             const struct device_spec *device)
{
	return !rule->device || (device && strcmp(rule->device, device->name) == 0);
}

static inline uint32_t fault_device_bits(const struct device_spec *device)
{
	return device ? 1U << device->index : ALL_DEVICES;
}

/* Where it finds what it strikes, or with no `verb=` what it counts. */
static inline enum fault_point fault_subject_point(const struct fault_rule *rule)
{
	enum fault_point point = fault_kinds[rule->kind].point;

	if (point == POINT_WR && fault_op_is_inbound(rule->op))
		return rule->op == FAULT_OP_RECV ? POINT_RECV : POINT_INCOMING;
	return point;
}
