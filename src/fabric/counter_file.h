/*
 * The file of port counters that a fabric's processes share. It is an array of tables, a page each.
 * A table has one writer at a time, and is never cleared: its next writer goes on from the same
 * values. So the sums never fall, however a process ends.
 */
#pragma once

#include "ib/port_counters.h"

/*
 * Maps a table for the caller alone to write, whose first record has that key. It keeps no
 * descriptor. Returns 0, or an errno after saying why.
 */
int counter_file_take_table(const char *folder, uint32_t key, struct port_counter_table **table);
/* Does nothing for NULL. */
void counter_file_release_table(struct port_counter_table *table);

/* For a caller that has no table. */
void counter_file_add_one(const char *folder, uint32_t key, enum port_counter counter);

/* Opens the file for reading. Returns -1 if nothing has been counted yet. */
int counter_file_open(const char *folder);
void counter_file_sum(int fd, const char *device, unsigned port, struct port_counters *sum);
