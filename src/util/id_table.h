/*
 * Maps ids below 2^22 to objects. The owner serialises changes; a lookup needs no lock, but its
 * caller must know that the object stays alive. All zeroes is an empty table.
 */
#pragma once

#include <stdatomic.h>

#include "util/base.h"

enum {
	ID_TABLE_PAGE = 1024,
	ID_TABLE_PAGES = 4096,
	ID_TABLE_SIZE = ID_TABLE_PAGE * ID_TABLE_PAGES,
};

struct id_page {
	_Atomic(void *) objects[ID_TABLE_PAGE];
};

struct id_table {
	_Atomic(struct id_page *) pages[ID_TABLE_PAGES];
	uint32_t page_end; /* no page is allocated at or above this index */
};

/* Returns 0, EINVAL for an id out of range, EEXIST or ENOMEM. */
int id_table_insert(struct id_table *table, uint32_t id, void *object);
void id_table_remove(struct id_table *table, uint32_t id);

/* Frees the table's own memory, and passes each object still in it to `release` unless NULL. */
void id_table_destroy(struct id_table *table, void (*release)(void *object));

static inline void *id_table_find(struct id_table *table, uint32_t id)
{
	if (id >= ID_TABLE_SIZE)
		return NULL;

	/* Both loads pair with the stores in id_table_insert(). */
	struct id_page *page =
		atomic_load_explicit(&table->pages[id / ID_TABLE_PAGE], memory_order_acquire);

	if (!page)
		return NULL;
	return atomic_load_explicit(&page->objects[id % ID_TABLE_PAGE], memory_order_acquire);
}
