/*
 * The state of one rule. It is private to this folder, and the lock of `struct faults` guards it.
 */
#pragma once

#include "fault/points.h"

#define ALL_DEVICES UINT32_MAX

struct fault_state {
	struct list link;
	const struct fault_rule *rule;
	bool awaits_start;   /* `at=` has not come */
	bool fires_at_start; /* it fires as soon as it starts */
	bool finished;       /* healed or removed */
	uint64_t seen;       /* how many WRs, packets, events or calls have matched */
	uint64_t firings;
	uint32_t pending; /* triggered and yet to fire: fault tags, and the calls below */
	/* calls that triggered it, and wait for a WR, packet or event to act on */
	uint32_t awaiting_subject;
	uint64_t random;

	bool in_force;
	uint64_t ends_ns;    /* TIME_NEVER unless `for=` or a stage is running */
	uint32_t devices;    /* a bit for each on which it is in force */
	uint8_t stages_left; /* of a returning device: port, then addresses */

	uint32_t requested_devices; /* a bit for each that has yet to take the request */
	uint32_t request_qpn;
	bool request_has_fired;
};

/* A rule that has picked a posted WR, and fires when the device reaches the WQE. */
struct pending_fault {
	struct fault_state *state; /* NULL while free */
	uint32_t qpn;
	uint16_t next;
	bool fires; /* if false, the WR only falls within an earlier firing's `for=` */
};

/* Taking the lock also starts and ends the rules whose time has come. */
void faults_lock(struct faults *faults);
void faults_unlock(struct faults *faults);

/* Whether it may trigger once more. */
bool fault_has_firings_left(const struct fault_state *state);

/* Whether a WR or packet adds to `seen`, for a rule that has no `site=` and is not in force. */
bool fault_counts_subject(const struct fault_state *state, const struct fault_context *context);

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

/*
 * The point at which the rule finds its subject: the WR, packet, event or call that it acts on.
 * Without `verb=`, it also counts there.
 */
static inline enum fault_point fault_subject_point(const struct fault_rule *rule)
{
	enum fault_point point = fault_kinds[rule->kind].point;

	if (point == POINT_CONNECTION && rule->has_event)
		return POINT_RESOLUTION;
	if (point == POINT_WR && fault_op_is_inbound(rule->op))
		return rule->op == FAULT_OP_RECV ? POINT_RECV : POINT_INCOMING;
	return point;
}
