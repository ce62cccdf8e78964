/* How the faults of the whole host reach this process: as a rule with no trigger for each. */
#pragma once

#include "runtime/rule_set.h"

/* Takes on those that are new, and heals those that are gone. The devices must run afterwards. */
void host_rules_sync(struct rule_set *rule_set);
