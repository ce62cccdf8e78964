/*
 * Truncating a file removes its pages from every mapping, so a region first needs a copy of them.
 */
#pragma once

#include "pin/change.h"

/* For the system calls truncate, ftruncate and fallocate. */
void truncate_before_call(struct mapping_change *change, long number, const long arguments[6]);

/* For a call that opens a file with these flags. pins_after_change() follows it. */
void truncate_before_open(struct mapping_change *change, int folder, const char *path, int flags);
