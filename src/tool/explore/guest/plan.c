/*
 * Plans a guest's trials. Each costs a boot, so a budget often covers few of them. They are
 * therefore ordered for variety: every place gets one trial before any gets a second, and the
 * faults and the uses take turns.
 */
#include "tool/explore/guest/plan.h"

#include <inttypes.h>

#include "fault/kinds.h"

enum {
	/* One command serves many callers, such as each kind of queue, and WRs are more alike. */
	COMMAND_USES = 8,
	WR_USES = 3,
};

enum place_class {
	AT_COMMAND = 1 << 0,
	AT_SEND = 1 << 1,
	AT_RECEIVE = 1 << 2,
	AT_MAD = 1 << 3, /* only gsi-lost counts those */

	AT_WR = AT_SEND | AT_RECEIVE,
	AT_ANY = AT_COMMAND | AT_WR,
};

struct guest_recipe {
	struct recipe recipe;
	/* It gets one turn in this many. Slow faults, and those that tell less, get fewer. */
	unsigned period;
};

static const struct guest_recipe guest_recipes[] = {
	{ { FAULT_COMMAND_FAIL, "", AT_COMMAND, .needs = 0 }, 1 },
	{ { FAULT_DEVICE_REMOVE, "", AT_ANY, .for_ms = 2000 }, 2 },
	{ { FAULT_RESET_REQUEST, "", AT_ANY, .needs = 0 }, 3 },
	{ { FAULT_RECONFIG_REQUEST, "", AT_ANY, .needs = 0 }, 5 },
	{ { FAULT_GSI_LOST, "", AT_MAD, .needs = 0 }, 1 },
	{ { FAULT_CQE_ERROR, ",status=retry-exceeded", AT_SEND, .needs = 0 }, 3 },
	{ { FAULT_QP_FATAL, "", AT_WR, .needs = 0 }, 3 },
	{ { FAULT_COMMAND_DROP, "", AT_COMMAND, .needs = 0 }, 6 },
	{ { FAULT_DEVICE_FATAL, "", AT_ANY, .needs = 0 }, 8 },
	/* The answer comes after the driver has stopped waiting for it. */
	{ { FAULT_COMMAND_DELAY, ",by=32s", AT_COMMAND, .needs = 0 }, 8 },
	{ { FAULT_PORT_DOWN, "", AT_ANY, .for_ms = 2000 }, 8 },
	{ { FAULT_CQE_ERROR, ",status=local-protection", AT_RECEIVE, .needs = 0 }, 6 },
	{ { FAULT_QP_STALL, "", AT_SEND, .needs = 0 }, 6 },
};

/* How many of the trials that have been ordered so far have something in common with one. */
struct candidate {
	struct trial *trial;
	unsigned *at_place;
	unsigned *at_use;
	unsigned *of_recipe;
	unsigned period;
};

struct candidates {
	struct candidate *at;
	unsigned count;
	unsigned of_recipe[ARRAY_SIZE(guest_recipes)];
};

bool guest_plan_has_kind(enum fault_kind kind)
{
	for (size_t i = 0; i < ARRAY_SIZE(guest_recipes); i++) {
		if (guest_recipes[i].recipe.kind == kind)
			return true;
	}
	return false;
}

static enum place_class class_of(const struct call_site *site)
{
	if (strncmp(site->place, "command=", strlen("command=")) == 0)
		return AT_COMMAND;
	if (strcmp(site->place, "mad") == 0)
		return AT_MAD;
	return strcmp(site->place, "op=recv") == 0 ? AT_RECEIVE : AT_SEND;
}

/*
 * Lists up to `most` numbers below `count`, so that each is as far as can be from those before it:
 * the first, the last, the middle, and so on. Returns how many that was.
 */
static unsigned spread(uint64_t count, unsigned most, uint64_t *numbers)
{
	struct hash_set listed = { 0 };
	unsigned length = 0;

	most = (unsigned)min_u64(most, count);
	for (uint64_t parts = 1; length < most; parts *= 2) {
		for (uint64_t part = 0; part <= parts && length < most; part++) {
			uint64_t number = (count - 1) * part / parts;

			if (hash_set_add(&listed, hash_of_pair(number, 0)))
				numbers[length++] = number;
		}
	}
	return length;
}

static const char *rule_for(const struct recipe *recipe, const struct call_site *site, uint64_t use)
{
	bool names_place = class_of(site) != AT_MAD;

	return arena_format("%s%s%s%s,after=%" PRIu64 "%s", fault_kinds[recipe->kind].name,
	                    recipe->keys, names_place ? "," : "", names_place ? site->place : "",
	                    use,
	                    recipe->for_ms ? arena_format(",for=%gs", recipe->for_ms / 1e3) : "");
}

static bool is_wanted(const struct config *config, const struct trial *trial)
{
	return trial->recipe->sites & class_of(trial->site) &&
	       (!config->has_kinds || config->kinds[trial->recipe->kind]) &&
	       (trial->key >> 32) % config->shard_count == config->shard;
}

static void add_place(struct candidates *candidates, struct plan *plan,
                      const struct call_site *site)
{
	const char *wanted = plan->config->options->for_explore[EXPLORE_SITE];
	bool is_command = class_of(site) == AT_COMMAND;
	uint64_t uses[COMMAND_USES];
	unsigned use_count = spread(site->uses, is_command ? COMMAND_USES : WR_USES, uses);
	unsigned *counts = arena_allocate((1 + use_count) * sizeof(*counts));

	if (wanted && !strstr(site->place, wanted))
		return;
	plan->point_count++;
	for (size_t i = 0; i < ARRAY_SIZE(guest_recipes); i++) {
		struct series *series = arena_allocate(use_count * sizeof(*series));

		for (unsigned j = 0; j < use_count; j++) {
			struct trial trial = { .recipe = &guest_recipes[i].recipe,
				               .site = site,
				               .use = uses[j],
				               .series = &series[is_command ? j : 0] };

			trial.given_rules = rule_for(trial.recipe, site, trial.use);
			trial.key = hash_of_pair(hash_of_text(trial.given_rules), 0);
			if (!is_wanted(plan->config, &trial))
				continue;

			struct candidate candidate = { arena_copy(&trial, sizeof(trial)), counts,
				                       &counts[1 + j], &candidates->of_recipe[i],
				                       guest_recipes[i].period };

			ARENA_APPEND(plan->trials, plan->count, candidate.trial);
			ARENA_APPEND(candidates->at, candidates->count, candidate);
		}
	}
}

static bool comes_before(const struct candidate *one, const struct candidate *other)
{
	unsigned turn = (*one->of_recipe + 1) * one->period;
	unsigned other_turn = (*other->of_recipe + 1) * other->period;

	if (*one->at_place != *other->at_place)
		return *one->at_place < *other->at_place;
	if (turn != other_turn)
		return turn < other_turn;
	if (*one->at_use != *other->at_use)
		return *one->at_use < *other->at_use;
	/* The places are in order of first use, and at a later one there is more to undo. */
	return one->trial->site > other->trial->site;
}

/* Returns NULL once every trial has its turn. */
static struct trial *take_next(struct candidates *candidates)
{
	struct candidate *best = NULL;

	for (unsigned i = 0; i < candidates->count; i++) {
		struct candidate *candidate = &candidates->at[i];

		if (!candidate->trial->turn && (!best || comes_before(candidate, best)))
			best = candidate;
	}
	if (!best)
		return NULL;
	++*best->at_place;
	++*best->at_use;
	++*best->of_recipe;
	return best->trial;
}

void guest_plan_make(struct plan *plan, const struct process_report *guest)
{
	struct candidates candidates = { 0 };
	unsigned turn = 0;

	for (unsigned i = 0; i < guest->site_count; i++)
		add_place(&candidates, plan, &guest->sites[i]);
	for (struct trial *trial; (trial = take_next(&candidates));)
		trial->turn = ++turn;
}
