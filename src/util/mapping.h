/* Questions about this process's address space. */
#pragma once

#include "util/base.h"

/*
 * Returns 0 if every byte of the range is mapped and readable, or writable if asked; otherwise
 * EFAULT. A large range is not faulted in.
 */
int mapping_check(void *address, size_t length, bool writable);
