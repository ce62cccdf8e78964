/* Each fault that holds for the whole host becomes a rule with no trigger in this process. */
#pragma once

#include "runtime/rule_set.h"

/*
 * Adds a rule for each new host fault, and heals the rules of those that have ended. The caller
 * must then call process_sync_devices(), so that open devices apply the change.
 */
void host_rules_sync(struct rule_set *rule_set);
