/* The library's one fork handler, and the order in which it calls the modules. */
#pragma once

#include <stdbool.h>

/*
 * Before a fork the steps run from first to last, which is the order of their locks. After it they
 * run from last to first, so each finds the modules that it uses ready.
 */
enum fork_step {
	FORK_RDMACM,
	FORK_CONTEXTS,
	FORK_XRC_DOMAINS,
	FORK_DEVICES,
	FORK_LATE_EVENTS,
	FORK_RULES,
	FORK_CHECK,
	FORK_QUOTAS,
	FORK_OBJECT_COUNTS,
	FORK_DIAG_LOG,
	FORK_STATS,
	FORK_SITE,
	FORK_THREADS,
	FORK_PINS,
	FORK_STEPS
};

/* Any may be NULL. */
struct fork_handlers {
	/* Whether the program uses the module, so that a child may need to take over. */
	bool (*is_in_use)(void);
	void (*before)(void);
	void (*in_parent)(void);
	void (*in_child)(void);

	/*
	 * In the child: sets aside the parent's state. Skipped in a double fork, where the parent
	 * has already set aside the grandparent's state.
	 */
	void (*set_aside_parent_state)(void);
	/*
	 * These run if the child takes over the devices of a parent that exits (see handover.h).
	 * `claim` runs before the parent ends, and takes the locks that show other processes that
	 * the owner is alive. `take_over` runs after, and restores what `set_aside_parent_state`
	 * set aside and restarts threads.
	 */
	void (*claim)(void);
	void (*take_over)(void);
};

/* Call it from a constructor, so that no fork is under way. */
void fork_register(enum fork_step step, struct fork_handlers handlers);

/*
 * Goes up in a forked child, so that objects from before the fork can be recognised. It goes back
 * if the child takes over.
 */
unsigned fork_generation(void);

/* For a handover: these run every module's step of that name. */
void fork_claim(void);
void fork_take_over(void);
