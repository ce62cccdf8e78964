/* DMA regions: the lists of pages that a guest gives, before a queue or an MR takes each over. */
#pragma once

#include "mana/ram.h"

/* Maps a whole region, and leaves it as it is. Returns 0, or an errno with a reason kept. */
int mana_region_open(struct mana *mana, uint64_t handle, struct mana_window *window);

/* For a command that has succeeded, and so has taken the region over. Ignores a bad handle. */
void mana_region_forget(struct mana *mana, uint64_t handle);
