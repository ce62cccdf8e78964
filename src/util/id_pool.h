/*
 * Free ids, handed out oldest first, so that a stale reference to one is unlikely to name a new
 * object. The owner serialises access. All zeroes is an empty pool.
 */
#pragma once

#include "util/base.h"

struct id_pool {
	uint32_t *ids;     /* a ring */
	uint32_t capacity; /* a power of two, and at least `total` */
	uint32_t first;
	uint32_t free;
	uint32_t total; /* free or taken */
};

/* Adds `count` consecutive ids. Returns 0 or ENOMEM. */
int id_pool_add(struct id_pool *pool, uint32_t first_id, uint32_t count);

/* The pool must have a free id. */
uint32_t id_pool_take(struct id_pool *pool);

/* For a pool of the ids 1 to `limit`, which grows as needed. Returns 0 or ENOMEM. */
int id_pool_take_up_to(struct id_pool *pool, uint32_t limit, uint32_t *id);

/* Puts the free ids in an order that nobody can foresee. */
void id_pool_shuffle(struct id_pool *pool);

void id_pool_give_back(struct id_pool *pool, uint32_t id);
void id_pool_destroy(struct id_pool *pool);
