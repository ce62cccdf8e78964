/* The trials of an exploration: which fault to try where, and in what order. */
#pragma once

#include "tool/explore/config.h"
#include "tool/explore/hash_set.h"
#include "tool/explore/recipes.h"

/* What became of a trial. Of two that apply, the later one stands. */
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

extern const char *const verdict_names[VERDICT_COUNT];

/* What the trials that differ only in `use` have shown. */
struct series {
	const char *finding;   /* the id of one that a trial has met, or NULL */
	bool reaches_new_code; /* a trial has led to call sites that no earlier run had */
};

/* One run with a fault. With no recipe it has a seed, a second device or --replay's rules. */
struct trial {
	const struct recipe *recipe;
	const struct call_site *site;
	uint64_t use;        /* from 0 */
	unsigned round;      /* 0 for the middle use, then the first, then the last */
	unsigned turn;       /* of a guest's trial: its place in the order, from 1; or else 0 */
	struct trial *first; /* of a second fault: the trial whose fault leads to the call site */
	const char *given_rules; /* by --replay, or by the plan of a guest */
	uint64_t long_ns; /* how long a fault holds that is to outlast the program's timeouts */
	unsigned seed;    /* of a run with --strict and no fault, or 0 */
	bool has_second_device;
	bool is_strict;
	struct series *series;
	uint64_t key; /* the same in each exploration of one build */

	bool is_started;
	bool is_carried_over; /* the rest comes from --state */
	enum verdict verdict;
	const char *finding; /* the id, if it met one or would have */
	bool has_status;
	int wait_status;
};

/* Which trials are also made with --strict. */
enum strict_trials {
	STRICT_NEVER,
	STRICT_TO_FORCE_RACE, /* the strict run hung, and only the arming windows may show why */
	STRICT_ALWAYS,
};

/* It starts out zeroed. */
struct plan {
	const struct config *config;
	enum strict_trials strict_trials;
	unsigned needs_met; /* enum recipe_need */
	struct trial **trials;
	unsigned count;
	/* Up to three uses of each call site, or a guest's places. Users see them as "places". */
	unsigned point_count;
	struct hash_set sites;
};

/* From the first clean run, which must be kept. */
void plan_make(struct plan *plan, const struct config *config, const struct outcome *clean,
               enum strict_trials strict_trials);

/* Adds a second fault at each call site that the trial's fault has newly led to. */
void plan_add_second_faults(struct plan *plan, struct trial *trial, struct outcome *outcome);

/* The best trial that has not been started, or NULL. */
struct trial *plan_next(const struct plan *plan);

/* With a semicolon between them; NULL if it has none. */
const char *trial_rules(const struct trial *trial);

/* The same, without those of the first fault. The trial must have a recipe. */
const char *trial_own_rules(const struct trial *trial);
