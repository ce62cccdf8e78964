/* The doorbell pages. Page 0 is the kernel's, and each program that opens the device gets one. */
#pragma once

#include <stdint.h>

struct mana;

/* `offset` counts from the first page. */
void mana_ring_doorbell(struct mana *mana, uint32_t offset, uint64_t doorbell);
