/*
 * Where a daemon waits for work. An idle point is a hash of one thread's function and what it waits
 * in, taken at the end of a clean run. A daemon that is anywhere else after an error may be stuck.
 */
#pragma once

#include "tool/explore/judge/observation.h"

bool thread_is_idle(const struct role *role, const struct thread_view *thread);
