/* One `shadownic explore`, from its clean runs to its findings. */
#pragma once

#include "tool/explore/finding.h"
#include "tool/explore/known.h"
#include "tool/explore/plan.h"
#include "tool/explore/pool.h"
#include "tool/explore/progress.h"
#include "tool/explore/state.h"

enum {
	OUTPUT_LINES_KEPT = 20
};

struct exploration {
	struct config config;
	struct known_ids known;
	struct state state;
	struct pool pool;
	struct progress progress;
	struct history history;
	uint64_t start_ns;

	struct outcome *clean; /* the first clean run's */
	enum strict_trials strict_trials;
	struct hash_set files; /* the names in the current folder, before any run */
	struct plan plan;
	struct finding_list lists[LIST_COUNT];

	/* Why the command cannot be explored, or NULL; and the end of its output then. */
	const char *error;
	const char *error_output;
	/* How the first clean run failed, or NULL. It is the error if no finding explains it. */
	const char *first_failure;
};

/* Runs the command with no fault. Returns whether there is something to explore. */
bool baseline_run(struct exploration *exploration);

enum recheck_result {
	RECHECK_SAME,
	RECHECK_NEW_HASHES, /* arguments vary, and the rules now allow for that */
	RECHECK_STOP,       /* the exploration has an error, or has been cut short */
};

/*
 * With no other run under way: finds out whether the command still does what it did at first.
 * `suspect` is the outcome of the run that gave cause for doubt.
 */
enum recheck_result baseline_recheck(struct exploration *exploration,
                                     const struct outcome *suspect);

/* Works through the plan, until the pool closes. */
void trials_run(struct exploration *exploration);

/* Gives a trial its verdict, and confirms what is new in its outcome by running it again. */
void findings_judge_trial(struct exploration *exploration, struct trial *trial,
                          struct outcome *outcome);

/* Whether the outcome has something new, and so needs the machine to itself. */
bool outcome_has_new_finding(const struct exploration *exploration, const struct trial *trial,
                             const struct outcome *outcome);
