/*
 * This process's account of its WRs and events, for `status` and `--report`. Thread-safe, and its
 * lock is innermost. A forked child starts with none.
 */
#pragma once

#include "diag/stats_file.h"

/* Creates it, unless that is done. Returns 0 and its path, or an errno after saying why. */
int stats_start(const char **path);

/* Returns a zeroed ledger for a QP or SRQ that is about to be created, or NULL with no room. */
struct counters *stats_open(const struct device_spec *device, enum stats_kind kind);

/* The object is destroyed, or with a number of 0 was never created. */
void stats_close(struct counters *counters);

/* An asynchronous event is raised. `number` is that of its QP, CQ, SRQ or port, or 0. */
void stats_event(const struct device_spec *device, int type, uint32_t number);

/* The process is about to die of this signal. */
void stats_signal(int number);

/* NULL until it is started. It takes no lock. */
struct stats_header *stats_header(void);

/*
 * Returns a zeroed entry, for the caller to fill in and then give a use; or NULL if the account is
 * full or not started. `device` may be NULL, and so may what is given back.
 */
struct stats_entry *stats_take(const struct device_spec *device, unsigned kind);
void stats_give_back(struct stats_entry *entry);

/* An entry in which no thread waits yet, or NULL. */
struct stats_entry *stats_take_wait(enum wait_kind kind, const char *verb, int fd);

/* A copy of it, as another process would make one. Returns 0 or an errno. */
int stats_copy_own(struct stats_copy *copy);
