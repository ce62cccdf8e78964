/* Random rules, in the words that a user would write, and the errors that each may cause. */
#pragma once

#include "world.h"

/* Chooses the kinds that this run has. */
void rules_create(void);
/* After the hosts, which point to the rules. */
void rules_destroy(void);

void rules_add_one(struct host *host);
void rules_heal(struct host *host);
/* What a pause rule does to the device: it ends the delays of cqe-delay. */
void rules_pause_thread(struct host *host);

uint64_t rules_longest_cqe_delay_ns(void);

/* Whether any run may set a rule of that kind. */
bool rules_include(enum fault_kind kind);
