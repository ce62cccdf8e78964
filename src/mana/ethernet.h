/*
 * The Ethernet port. RoCE does not pass through its queues, but Linux needs them for its GIDs, and
 * to resolve a peer's MAC. Every frame but such a request reaches nobody.
 */
#pragma once

#include <stdio.h>

#include "util/base.h"

struct mana;

/* Returns false if no Ethernet queue has that id. */
bool mana_ethernet_ring(struct mana *mana, uint32_t queue, uint32_t producer);

unsigned mana_ethernet_print_owed(struct mana *mana, FILE *stream);
