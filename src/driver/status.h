/*
 * Converts a vendor error code to the completion status that mainstream NICs give for that error.
 */
#pragma once

#include <infiniband/verbs.h>

#include "config/adapter.h"

/* The status that mainstream NICs give for what a vendor code means. */
enum ibv_wc_status drv_status_of(uint32_t vendor_error, enum ibv_wc_opcode opcode);

/* The same, but for the codes that this adapter's own driver reports otherwise. */
__attribute__((cold)) enum ibv_wc_status
drv_status_on(const struct adapter *adapter, uint32_t vendor_error, enum ibv_wc_opcode opcode);
