/* The rule key `site=`: whether a call comes from the call site that a rule names. */
#pragma once

#include "fault/faults.h"
#include "os/stack.h"

/* A role tells this process from the others of a test, and is the same in every run. */
enum role_kind {
	/* Its program, its rank, which forks led to it, and its arguments but for paths and long
	 * numbers. */
	ROLE_EXACT,
	/* The same with no argument's text, for a process whose other arguments vary too. */
	ROLE_LOOSE,
	ROLE_KIND_COUNT,
};

uint64_t site_role(enum role_kind kind);

/* What `site=0x...` names: one stack in one role, of either kind. */
uint64_t site_hash(const struct stack *stack, enum role_kind kind);

/* What site_look_up() has found. It is quick, and takes only a lock that is inside every other. */
enum site_answer site_answer(const struct fault_rule *rule, const struct stack *stack);

/* It may run the command, for 20 s at most. Returns false if there is no memory for the answer. */
bool site_look_up(const struct fault_rule *rule, const struct stack *stack);
