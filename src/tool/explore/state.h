/* The file of --state: what earlier explorations of this build have tried and found. */
#pragma once

#include "tool/explore/plan.h"

struct exploration;

struct stored_trial {
	uint64_t key;
	enum verdict verdict;
	const char *finding;
	bool has_status;
	int wait_status;
};

struct state {
	const char *path;            /* NULL without --state */
	const char *fingerprint;     /* NULL until the file has been read */
	struct stored_trial *trials; /* sorted by key */
	unsigned trial_count;
	uint64_t saved_ns;
};

/* Before the runs. Returns 0 if the file can be written, or an errno after saying why. */
int state_check_path(const char *path);

/* After the clean runs. If the file is stale, damaged or finished, says so and ignores it. */
void state_load(struct exploration *exploration);

/* Gives the trials from `first` on their stored verdicts. */
void state_apply(struct exploration *exploration, unsigned first);

/* Returns 0, or an errno after saying why. */
int state_save(struct exploration *exploration);
