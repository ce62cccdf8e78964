/* The rule key `site=`: whether a call comes from the call site that a rule names. */
#pragma once

#include "fault/faults.h"
#include "os/stack.h"

/*
 * What tells this process from the others of a test, and is the same in every run: its program, its
 * rank, its arguments but for paths and long numbers, and which forks led to it.
 */
uint64_t site_role(void);

/* What `site=0x...` names: one stack in one role. */
uint64_t site_hash(const struct stack *stack);

/* What site_look_up() has found. It is quick, and takes only a lock that is inside every other. */
enum site_answer site_answer(const struct fault_rule *rule, const struct stack *stack);

/* It may run the command, for 20 s at most. Returns false if there is no memory for the answer. */
bool site_look_up(const struct fault_rule *rule, const struct stack *stack);
