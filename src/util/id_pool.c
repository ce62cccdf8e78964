/* A pool of ids, kept as a first-in, first-out ring. */
#include "util/id_pool.h"

#include <errno.h>
#include <stdlib.h>

#include "util/random.h"

enum {
	GROWTH = 256
};

static int reserve(struct id_pool *pool, uint32_t total)
{
	if (total <= pool->capacity)
		return 0;

	uint32_t capacity = round_up_pow2(total);
	uint32_t *ids = malloc(capacity * sizeof(*ids));

	if (!ids)
		return ENOMEM;
	for (uint32_t i = 0; i < pool->free; i++)
		ids[i] = pool->ids[(pool->first + i) & (pool->capacity - 1)];
	free(pool->ids);
	pool->ids = ids;
	pool->capacity = capacity;
	pool->first = 0;
	return 0;
}

int id_pool_add(struct id_pool *pool, uint32_t first_id, uint32_t count)
{
	int error = reserve(pool, pool->total + count);

	if (error)
		return error;
	for (uint32_t i = 0; i < count; i++)
		id_pool_give_back(pool, first_id + i);
	pool->total += count;
	return 0;
}

uint32_t id_pool_take(struct id_pool *pool)
{
	pool->free--;
	return pool->ids[pool->first++ & (pool->capacity - 1)];
}

int id_pool_take_up_to(struct id_pool *pool, uint32_t limit, uint32_t *id)
{
	if (pool->free == 0) {
		uint32_t count = min_u32(GROWTH, limit - pool->total);

		if (count == 0 || id_pool_add(pool, pool->total + 1, count))
			return ENOMEM;
	}
	*id = id_pool_take(pool);
	return 0;
}

void id_pool_shuffle(struct id_pool *pool)
{
	uint64_t state = random_unseeded();

	for (uint32_t count = pool->free; count > 1; count--) {
		uint32_t *last = &pool->ids[(pool->first + count - 1) & (pool->capacity - 1)];
		uint32_t *other = &pool->ids[(pool->first + random_below(&state, count)) &
		                             (pool->capacity - 1)];
		uint32_t id = *last;

		*last = *other;
		*other = id;
	}
}

void id_pool_give_back(struct id_pool *pool, uint32_t id)
{
	pool->ids[(pool->first + pool->free++) & (pool->capacity - 1)] = id;
}

void id_pool_destroy(struct id_pool *pool)
{
	free(pool->ids);
}
