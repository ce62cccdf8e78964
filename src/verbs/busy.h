/* Why an object cannot be destroyed yet. */
#pragma once

#include "verbs/context.h"

/*
 * Keeps the reason for the EBUSY, and reports it under --check. If what is in the way is there only
 * because a fault made its own destroy fail, this object is spared too. `handle` is the public one.
 */
void explain_busy(struct shadow_context *context, struct census_entry *census, const void *handle);
