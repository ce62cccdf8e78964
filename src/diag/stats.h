/*
 * The process stats: this process's WRs and events, for `status` and `--report`. Thread-safe, and
 * no other lock is taken inside its lock. A forked child starts with no stats.
 */
#pragma once

#include "diag/stats_file.h"

/*
 * Creates the stats file if there is none. Returns 0 and its path, or logs why not and returns an
 * errno.
 */
int stats_start(const char **path);

/*
 * Returns zeroed counters for a QP or SRQ that is about to be created, or NULL if there is no room.
 */
struct counters *stats_counters_create(const struct device_spec *device, enum stats_kind kind);

/* Call this when the object is destroyed. If its number is still 0, its creation failed. */
void stats_counters_destroy(struct counters *counters);

/* Records an asynchronous event. `number` is that of its QP, CQ, SRQ or port, or 0. */
void stats_record_event(const struct device_spec *device, int type, uint32_t number);

/* The process is about to die of this signal. */
void stats_record_fatal_signal(int number);

/* Returns NULL before stats_start(). It takes no lock. */
struct stats_header *stats_header(void);

/*
 * Returns a zeroed entry, or NULL if the stats file is full or not started. The caller fills the
 * entry in, and sets its `use` last. `device` may be NULL. Giving back NULL does nothing.
 */
struct stats_entry *stats_entry_alloc(const struct device_spec *device, unsigned kind);
void stats_entry_free(struct stats_entry *entry);

/* An entry in which no thread waits yet, or NULL. */
struct stats_entry *stats_wait_entry_alloc(enum wait_kind kind, const char *verb, int fd);

/* Copies this process's stats, as a reader in another process would. Returns 0 or an errno. */
int stats_copy_own(struct stats_copy *copy);
