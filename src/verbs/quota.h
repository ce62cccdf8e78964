/*
 * Counts what a process holds against an adapter's limits: its objects on each device, and the
 * pages that its regions lock on all devices together.
 */
#pragma once

#include "config/settings.h"
#include "fault/verb.h"

/* What one object holds. Zeroed, it holds nothing. */
struct quota {
	_Atomic uint64_t *object_count;
	uint64_t locked_pages;
};

/* For the object that this verb is about to create. Returns 0 or ENOMEM. */
int quota_take_object(struct quota *quota, const struct device_spec *spec, enum fault_verb verb);

/* Returns 0, ENOMEM or EPERM, as Linux does. */
int quota_lock_pages(struct quota *quota, const struct device_spec *spec, const void *address,
                     size_t length);

void quota_unlock_pages(struct quota *quota);
void quota_give_back(struct quota *quota);
