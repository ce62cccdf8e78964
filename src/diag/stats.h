/*
 * This process's account of its WRs and events, for `status` and `--report`. Thread-safe, and its
 * lock is innermost. A forked child starts with none.
 */
#pragma once

#include "diag/stats_file.h"

/* Creates it, unless that is done. Returns 0 and its path, or an errno after saying why. */
int account_start(const char **path);

/* Returns a zeroed ledger for a QP or SRQ that is about to be created, or NULL with no room. */
struct ledger *account_open(const struct device_spec *device, enum account_kind kind);

/* The object is destroyed, or with a number of 0 was never created. */
void account_close(struct ledger *ledger);

/* An asynchronous event is raised. `number` is that of its QP, CQ, SRQ or port, or 0. */
void account_event(const struct device_spec *device, int type, uint32_t number);

/* A rule fires for the first time. Returns where to count its firings, or NULL. */
_Atomic uint64_t *account_fault(uint64_t key);

/* The process is about to die of this signal. */
void account_signal(int number);

/* NULL until it is started. It takes no lock. */
struct account_header *account_header(void);

/*
 * Returns a zeroed entry, for the caller to fill in and then give a use; or NULL if the account is
 * full or not started. `device` may be NULL, and so may what is given back.
 */
struct account_entry *account_take(const struct device_spec *device, unsigned kind);
void account_give_back(struct account_entry *entry);

/* An entry in which no thread waits yet, or NULL. */
struct account_entry *account_take_wait(enum wait_kind kind, const char *verb, int fd);

/* A copy of it, as another process would make one. Returns 0 or an errno. */
int account_copy_own(struct account_copy *copy);
