/* Turns the report of `shadownic vm` into an outcome. */
#pragma once

#include "tool/explore/run/run.h"

/*
 * Adds which rules fired, how the guest's command ended, and what was amiss. After a clean run it
 * also adds one process, whose call sites are the guest's places. With no report, no rule has
 * fired.
 */
void guest_report_read(const char *path, const struct run_order *order, struct outcome *outcome);
