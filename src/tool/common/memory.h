/* Allocation helpers that make the command exit if memory runs out. */
#pragma once

#include <stdlib.h>

#include "os/log.h"
#include "tool/common/command.h"

static inline void *memory_or_exit(void *memory)
{
	if (!memory) {
		log_line("out of memory");
		exit(EXIT_OWN_FAILURE);
	}
	return memory;
}

/* The array starts out NULL, and doubles whenever its count reaches a power of two. */
#define APPEND(array, count, item)                                                             \
	do {                                                                                   \
		if (((count) & ((count)-1)) == 0)                                              \
			(array) = memory_or_exit(                                              \
				reallocarray((array), 2 * (size_t)(count) + 1, sizeof(item))); \
		(array)[(count)++] = (item);                                                   \
	} while (0)
