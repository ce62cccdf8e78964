/*
 * This process's account of its WRs and events, for `status` and `--report`. Thread-safe, and its
 * lock is innermost. A forked child starts with none.
 */
#pragma once

#include "fabric/account_file.h"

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
