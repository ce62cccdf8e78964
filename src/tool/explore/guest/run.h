/* One run of `shadownic vm`. Unlike a program, it is not traced: its report says what happened. */
#pragma once

#include "tool/explore/run/run.h"

/* As run_command(). */
bool guest_run(const struct run_order *order, struct outcome *outcome);
