/* Choices that the same seed repeats. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct random {
	uint64_t state;
};

/* The same in a test and its peers, for the same `stream`. */
struct random random_start(uint64_t stream);
uint64_t random_next(struct random *random);
/* Both ends included. */
size_t random_between(struct random *random, size_t lowest, size_t highest);

void pattern_fill(void *memory, size_t length, uint64_t stream);
void expect_pattern(const void *memory, size_t length, uint64_t stream);
/* Names the first byte that differs. */
void expect_bytes(const void *memory, const void *wanted, size_t length);
