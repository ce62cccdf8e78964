/*
 * Credits let threads count WRs and packets without the rules' lock. A credit stands for some
 * number of like subjects on one QP, on none of which a rule can fire. The rules count them in
 * advance.
 *
 * faults_lock() takes back what is left of every credit, so its caller sees exact counts.
 */
#pragma once

#include "fault/faults.h"

/* Returns true if the context is counted, and no rule fires on it. No lock may be held. */
bool fault_credit_spend(struct faults *faults, const struct fault_context *context);

/* Needs the rules' lock. */
void fault_credits_take_back(struct faults *faults);
