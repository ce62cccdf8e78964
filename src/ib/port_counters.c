/* Finds a port's record in a table of counters. See port_counters.h. */
#include "ib/port_counters.h"

#include <string.h>

#include "util/text.h"

uint32_t port_key(const char *device, unsigned port)
{
	return (uint32_t)text_hash(device, strlen(device)) << 9 | 1U << 8 | port;
}

struct port_counters *port_counters_find(struct port_counter_table *table, uint32_t key)
{
	for (size_t i = 0; key && i < PORT_RECORDS_PER_TABLE; i++) {
		struct port_counters *record = &table->records[i];

		if (!record->key)
			record->key = key;
		if (record->key == key)
			return record;
	}
	return NULL;
}
