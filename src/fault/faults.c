#include "fault/faults.h"

#include <errno.h>
#include <stdlib.h>

#include "util/clock.h"
#include "util/lock.h"

int faults_init(struct faults *faults, const struct fault_rule *rules, unsigned count,
                uint64_t start_ns, void (*on_fire)(unsigned index, const char *device))
{
	*faults = (struct faults){
		.rules = rules,
		.count = count,
		.start_ns = start_ns,
		.on_fire = on_fire,
		.tallies = calloc(count + 1, sizeof(struct fault_tally)),
	};
	lock_init(&faults->lock);
	return faults->tallies ? 0 : ENOMEM;
}

void faults_destroy(struct faults *faults)
{
	free(faults->tallies);
}

/*
 * Once its count is reached, a rule traps every WR until it has fired. So no WR slips by on another
 * QP, and the rule still strikes if the first one trapped is flushed before it can start.
 */
uint16_t faults_on_post(struct faults *faults)
{
	uint16_t trap = 0;

	pthread_mutex_lock(&faults->lock);
	for (unsigned i = 0; i < faults->count; i++) {
		const struct fault_rule *rule = &faults->rules[i];
		struct fault_tally *tally = &faults->tallies[i];

		if (rule->trigger == FAULT_AFTER && tally->seen++ >= rule->after && !tally->fired &&
		    !trap)
			trap = (uint16_t)(i + 1);
	}
	pthread_mutex_unlock(&faults->lock);
	return trap;
}

const struct fault_rule *faults_on_trap(struct faults *faults, uint16_t trap, const char *device)
{
	unsigned index = trap - 1U;

	if (index >= faults->count)
		return NULL;
	pthread_mutex_lock(&faults->lock);
	bool fires = !faults->tallies[index].fired;

	faults->tallies[index].fired = true;
	pthread_mutex_unlock(&faults->lock);
	if (!fires)
		return NULL;
	faults->on_fire(index, device);
	return &faults->rules[index];
}

static uint64_t due_ns(const struct faults *faults, const struct fault_rule *rule)
{
	return rule->trigger == FAULT_AT ? faults->start_ns + rule->at_ns : TIME_NEVER;
}

uint64_t faults_next_due_ns(const struct faults *faults)
{
	uint64_t next_ns = TIME_NEVER;

	for (unsigned i = 0; i < faults->count; i++)
		next_ns = min_u64(next_ns, due_ns(faults, &faults->rules[i]));
	return next_ns;
}

const struct fault_rule *faults_on_time(struct faults *faults, uint64_t now_ns, const char *device)
{
	for (unsigned i = 0; i < faults->count; i++) {
		if (due_ns(faults, &faults->rules[i]) <= now_ns) {
			faults->on_fire(i, device);
			return &faults->rules[i];
		}
	}
	return NULL;
}
