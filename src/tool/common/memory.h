/* Allocation helpers that make the command exit if memory runs out. */
#pragma once

#include <stdarg.h>
#include <stdio.h>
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

/* The caller frees the text of these two. */
__attribute__((format(printf, 1, 0))) static inline char *vformat_or_exit(const char *format,
                                                                          va_list arguments)
{
	char *text;

	return memory_or_exit(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

__attribute__((format(printf, 1, 2))) static inline char *format_or_exit(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);

	char *text = vformat_or_exit(format, arguments);

	va_end(arguments);
	return text;
}

/* The array starts out NULL, and doubles whenever its count reaches a power of two. */
#define APPEND(array, count, item)                                                             \
	do {                                                                                   \
		if (((count) & ((count)-1)) == 0)                                              \
			(array) = memory_or_exit(                                              \
				reallocarray((array), 2 * (size_t)(count) + 1, sizeof(item))); \
		(array)[(count)++] = (item);                                                   \
	} while (0)
