/* The rule key `site=`: whether a call comes from the place that a rule names. */
#pragma once

#include "fault/rule.h"
#include "util/stack.h"

/*
 * What tells this process from the others of a test, and is the same in every run: its program, its
 * rank, its arguments but for paths and long numbers, and which forks led to it.
 */
uint64_t site_role(void);

/* What `site=0x...` names: one stack in one role. */
uint64_t site_hash(const struct stack *stack);

/* Its callers take turns. The first time that it sees a stack, it may take many milliseconds. */
bool site_matches(const struct fault_rule *rule, const struct stack *stack);
