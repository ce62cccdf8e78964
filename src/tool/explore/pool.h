/* The runs that are under way, each in a child process, and what may cut them short. */
#pragma once

#include <signal.h>

#include "tool/explore/run/run.h"

struct job {
	pid_t pid;
	struct arena *arena; /* the run builds its outcome there */
	void *tag;
};

struct pool {
	struct job *jobs;
	unsigned count;
	uint64_t deadline_ns;
	sigset_t inherited_mask;
	int signal;      /* that interrupted us, or 0 */
	bool has_failed; /* a run could not be made, and we have said why */
	void (*on_tick)(void *context);
	void *context;
};

/* From here on, an interrupt waits for pool_next(). */
void pool_open(struct pool *pool, uint64_t deadline_ns);

/* Whether an interrupt, the deadline or a failure has ended the exploration. */
bool pool_is_closed(const struct pool *pool);

void pool_start(struct pool *pool, const struct run_order *order, void *tag);

/* Waits for a run to end. Returns NULL if none is left. A pool that is closed ends all its runs. */
struct outcome *pool_next(struct pool *pool, void **tag);

/* With no other run under way. */
struct outcome *pool_run_alone(struct pool *pool, const struct run_order *order);

/* The same, for a run that must be made even if the deadline has passed, though not by much. */
struct outcome *pool_run_in_overtime(struct pool *pool, const struct run_order *order);

/* Frees an outcome, unless it is NULL or `is_referenced`. */
void pool_release(struct outcome *outcome);

/* Returns 0 if runs can have namespaces of their own, or else an errno. */
int pool_probe_isolation(void);
