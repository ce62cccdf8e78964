/* One seed: random actions, then healing, progress, a fresh connection, and teardown. */
#pragma once

#include <stdint.h>

/* Returns only if nothing is wrong. */
void run_seed(uint64_t seed);
