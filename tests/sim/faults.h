/* Random rules, in the words that a user would write, and the errors that each may cause. */
#pragma once

#include "world.h"

/* Chooses the kinds that this run has. */
void rules_create(void);
/* After the hosts, which point to the rules. */
void rules_destroy(void);

void rules_add_one(struct host *host);
void rules_heal(struct host *host);

/* Whether any run may set a rule of that kind. */
bool rules_include(enum fault_kind kind);
