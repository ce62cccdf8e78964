/*
 * A set of 64-bit hashes, with open addressing. 0 marks a free slot, so the hash 0 is stored as 1.
 */
#include "tool/explore/hash_set.h"

#include "tool/explore/arena.h"
#include "util/base.h"
#include "util/text.h"

static uint64_t *find_slot(const struct hash_set *set, uint64_t hash)
{
	uint64_t index = (hash ^ hash >> 32) % set->size;

	while (set->slots[index] && set->slots[index] != hash)
		index = (index + 1) % set->size;
	return &set->slots[index];
}

static void grow(struct hash_set *set)
{
	struct hash_set larger = { .size = 4 * set->size + 15, .count = set->count };

	larger.slots = arena_allocate(larger.size * sizeof(uint64_t));
	for (unsigned i = 0; i < set->size; i++) {
		if (set->slots[i])
			*find_slot(&larger, set->slots[i]) = set->slots[i];
	}
	*set = larger;
}

bool hash_set_has(const struct hash_set *set, uint64_t hash)
{
	return set->size && *find_slot(set, max_u64(hash, 1));
}

bool hash_set_add(struct hash_set *set, uint64_t hash)
{
	if (hash_set_has(set, hash))
		return false;
	if (2 * set->count >= set->size)
		grow(set);
	*find_slot(set, max_u64(hash, 1)) = max_u64(hash, 1);
	set->count++;
	return true;
}

uint64_t hash_of_text(const char *text)
{
	return text_hash(text, strlen(text));
}

uint64_t hash_of_pair(uint64_t first, uint64_t second)
{
	return text_hash((uint64_t[]){ first, second }, 2 * sizeof(uint64_t));
}
