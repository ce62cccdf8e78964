/*
 * Converts a vendor error code to the completion status that mainstream NICs give for that error.
 */
#pragma once

#include <infiniband/verbs.h>

/* The status that mainstream NICs give for what a vendor code means. */
enum ibv_wc_status drv_status_of(uint32_t vendor_error, enum ibv_wc_opcode opcode);
