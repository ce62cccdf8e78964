/* Insertion into and removal from the two-level table of ids. */
#include "util/id_table.h"

#include <errno.h>
#include <stdlib.h>

int id_table_insert(struct id_table *table, uint32_t id, void *object)
{
	if (id >= ID_TABLE_SIZE)
		return EINVAL;
	if (id_table_find(table, id))
		return EEXIST;

	struct id_page *page = table->pages[id / ID_TABLE_PAGE];

	if (!page) {
		page = calloc(1, sizeof(*page));
		if (!page)
			return ENOMEM;
		table->pages[id / ID_TABLE_PAGE] = page;
		table->page_end = max_u32(table->page_end, id / ID_TABLE_PAGE + 1);
	}
	page->objects[id % ID_TABLE_PAGE] = object;
	return 0;
}

void id_table_remove(struct id_table *table, uint32_t id)
{
	struct id_page *page = table->pages[id / ID_TABLE_PAGE];

	page->objects[id % ID_TABLE_PAGE] = NULL;
}

void id_table_destroy(struct id_table *table, void (*release)(void *object))
{
	for (size_t i = 0; i < table->page_end; i++) {
		struct id_page *page = table->pages[i];

		for (size_t j = 0; page && release && j < ID_TABLE_PAGE; j++)
			if (page->objects[j])
				release(page->objects[j]);
		free(page);
	}
}
