/* This process's account of its WRs and events, for `status` and `--report`. Thread-safe. */
#pragma once

#include "util/ledger.h"
#include "util/settings.h"

enum account_kind {
	ACCOUNT_RC,
	ACCOUNT_UC,
	ACCOUNT_UD,
	ACCOUNT_SRQ,
};

/* Returns a zeroed ledger for a QP or SRQ that is about to be created, or NULL with no room. */
struct ledger *account_open(const struct device_spec *device, enum account_kind kind);

/* The object is destroyed, or with a number of 0 was never created. */
void account_close(struct ledger *ledger);

/* An asynchronous event is raised. `number` is that of its QP, CQ, SRQ or port, or 0. */
void account_event(const struct device_spec *device, int type, uint32_t number);
