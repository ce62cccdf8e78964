/* Which faults to try where, the most telling first. */
#pragma once

#include "fault/rule.h"
#include "tool/explore/config.h"
#include "tool/explore/document.h"

enum verdict {
	VERDICT_UNTRIED, /* the budget or an interrupt came first */
	VERDICT_NOT_FIRED,
	VERDICT_SKIPPED, /* it could only repeat a finding */
	VERDICT_SURVIVED,
	VERDICT_NOTED,
	VERDICT_WAITING,
	VERDICT_FINDING,
	VERDICT_COUNT,
};

struct trial {
	enum fault_kind kind;
	char rule[192];
	bool is_strict;
	bool fails_control_verb;
	const json_t *process; /* and one of its places, as in a clean run's outcome */
	const json_t *place;
	uint64_t use;    /* from 0 */
	unsigned series; /* shared by the trials that differ only in `use` */
	unsigned rank;
	enum verdict verdict;
	char finding[32]; /* the id, if it met one or would have */
};

struct plan {
	struct trial *trials;
	unsigned count;
	unsigned place_count;
	unsigned series_count;
};

bool plan_knows(enum fault_kind kind);

/* Fills a zeroed plan, which then points into the `processes` of a clean run. */
void plan_make(struct plan *plan, const struct config *config, json_t *processes,
               bool tries_strict);

/* The process, the verb, the use and the stack. */
json_t *trial_place_to_json(const struct trial *trial);
