/* The trials of a guest. Its places are the kinds of device command and of WR. */
#pragma once

#include "tool/explore/plan.h"

bool guest_plan_has_kind(enum fault_kind kind);

/* Adds the trials, and gives each its turn. */
void guest_plan_make(struct plan *plan, const struct process_report *guest);
