/* One `shadownic explore`, from its clean runs to its findings. */
#pragma once

#include "tool/explore/plan.h"
#include "tool/explore/pool.h"
#include "tool/explore/progress.h"

enum {
	EXIT_FINDINGS = 1,
	EXIT_CANNOT_EXPLORE = 2,
};

struct exploration {
	struct config config;
	struct pool pool;
	struct progress progress;
	struct history history;
	uint64_t start_ns;

	json_t *clean;  /* the first clean run's outcome */
	json_t *reason; /* why CMD cannot be explored, or NULL */
	bool tries_strict;
	struct plan plan;

	json_t *known;    /* the accepted ids, as keys */
	json_t *findings; /* these three are arrays, as in docs/explore.md */
	json_t *waiting;
	json_t *notes;
};

/* Runs CMD with no fault. Returns whether there is something to explore. */
bool baseline_take(struct exploration *exploration);

/* Works through the plan, until the pool closes. */
void trials_run(struct exploration *exploration);

/* Draws the conclusions from a trial's outcome, and runs replays for those that are new. */
void findings_weigh(struct exploration *exploration, struct trial *trial, json_t *outcome);

/* Whether that would need a replay, and so the machine to itself. */
bool findings_need_replay(const struct exploration *exploration, const struct trial *trial,
                          json_t *outcome);

/* The whole result, as in docs/explore.md. */
json_t *summary_of(const struct exploration *exploration);

void summary_print(json_t *summary, FILE *out);
void summary_print_finding(json_t *finding, FILE *out);
void summary_write_junit(json_t *summary, FILE *out);

/* Adds the ids in a file to an object. Returns 0, or an errno after saying why. */
int known_read(const char *path, json_t *known);
