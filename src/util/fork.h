/* The library's one fork handler, and the order in which it calls the modules. */
#pragma once

/*
 * Before a fork the steps run from first to last, which is the order of their locks. After it they
 * run from last to first, so each finds the modules that it uses ready.
 */
enum fork_step {
	FORK_RDMACM,
	FORK_CONTEXTS,
	FORK_DEVICES,
	FORK_LATE_EVENTS,
	FORK_RULES,
	FORK_CHECK,
	FORK_CENSUS,
	FORK_JOURNAL,
	FORK_ACCOUNT,
	FORK_SITE,
	FORK_THREADS,
	FORK_PINS,
	FORK_STEPS
};

/* Any may be NULL. */
struct fork_handlers {
	void (*before)(void);
	void (*in_parent)(void);
	void (*in_child)(void);
};

/* Call it from a constructor, so that no fork is under way. */
void fork_watch(enum fork_step step, struct fork_handlers handlers);
