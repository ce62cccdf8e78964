/* Interposes on libc's allocators, for the whole program. It counts, and can fail one request. */
#pragma once

#include <stdbool.h>

/* The calling thread's request of that number, from 1, is to fail. With 0, none is. */
void scarce_fail(long which);
bool scarce_has_failed(void);

/* How many are held. */
long scarce_blocks(void);
long scarce_mappings(void);
