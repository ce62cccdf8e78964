/*
 * The triggers of a set of rules. The layers ask at named points whether a rule strikes, and then
 * carry it out themselves. Every function is thread-safe.
 */
#pragma once

#include <pthread.h>

#include "fault/rule.h"
#include "util/base.h"

struct fault_tally {
	uint64_t seen;
	bool fired;
};

struct faults {
	const struct fault_rule *rules;
	unsigned count; /* with none, the data path need not ask */
	uint64_t start_ns;
	void (*on_fire)(unsigned index, const char *device);
	pthread_mutex_t lock; /* guards the tallies; innermost */
	struct fault_tally *tallies;
};

/* The rules must outlive the set. `at=` counts from `start_ns`. Returns 0 or ENOMEM. */
int faults_init(struct faults *faults, const struct fault_rule *rules, unsigned count,
                uint64_t start_ns, void (*on_fire)(unsigned index, const char *device));
void faults_destroy(struct faults *faults);

/* The driver is posting a send WR. Returns the trap to put in its WQE, or 0. */
uint16_t faults_on_post(struct faults *faults);

/* The device has reached a trap. Returns the rule that strikes now, or NULL. */
const struct fault_rule *faults_on_trap(struct faults *faults, uint16_t trap, const char *device);

/* When the first timed rule is due, or TIME_NEVER. */
uint64_t faults_next_due_ns(const struct faults *faults);

/* That time has come. Returns the rule that strikes this device, or NULL. */
const struct fault_rule *faults_on_time(struct faults *faults, uint64_t now_ns, const char *device);
