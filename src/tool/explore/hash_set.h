/* A set of 64-bit hashes, in the current arena. It starts out zeroed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct hash_set {
	uint64_t *slots; /* 0 marks a free one */
	unsigned size;
	unsigned count;
};

/* Returns whether the hash is new to the set. */
bool hash_set_add(struct hash_set *set, uint64_t hash);
bool hash_set_has(const struct hash_set *set, uint64_t hash);

/* Each is the same in every run and release, since ids and state files are made of them. */
uint64_t hash_of_text(const char *text);
uint64_t hash_of_pair(uint64_t first, uint64_t second);
