/* Which rules apply to a guest's device, and which to a process's. */
#pragma once

#include "fault/rule.h"

/* Returns 0, or EINVAL with the kind or key that cannot apply. */
int fault_rule_check_for_guest(const struct fault_rule *rule, struct parse_error *why);

static inline bool fault_rule_needs_guest(const struct fault_rule *rule)
{
	return rule->command || fault_kinds[rule->kind].guests == GUESTS_ONLY;
}
