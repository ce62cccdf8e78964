#pragma once

#include <err.h>
#include <limits.h>
#include <stdlib.h>
#include <time.h>

static inline double now_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static inline int parse_number(const char *text, int least)
{
	char *end;
	long number = strtol(text, &end, 10);

	if (end == text || *end || number < least || number > INT_MAX)
		errx(2, "'%s' is not a whole number of at least %d", text, least);
	return (int)number;
}
