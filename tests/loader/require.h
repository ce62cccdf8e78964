#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* Ends the program unless the condition holds. */
#define REQUIRE(condition)                                                                    \
	do {                                                                                  \
		if (!(condition)) {                                                           \
			fprintf(stderr, "%s:%d: not so: %s (errno %d)\n", __FILE__, __LINE__, \
			        #condition, errno);                                           \
			exit(1);                                                              \
		}                                                                             \
	} while (0)
