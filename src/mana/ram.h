/*
 * The guest's RAM. It is mapped at a fixed place, by guest physical address. What was once RAM
 * stays readable and writable, so a pointer into it is safe whatever the map becomes.
 */
#pragma once

#include <sys/types.h>

#include "mana/mana.h"

struct mana_ram {
	uint8_t *base; /* of MANA_MAX_RAM_ADDRESS bytes */
	unsigned count;
	struct mana_ram_range ranges[MANA_MAX_RAM_RANGES]; /* with descriptors of our own */
	ino_t files[MANA_MAX_RAM_RANGES];
	/* Of all windows. */
	uint32_t run_count;
	uint64_t mapping_bytes;
};

/* Some pages of the guest, in one piece of our address space. All zeroes is no window. */
struct mana_window {
	uint8_t *bytes;
	uint64_t length;
	void *mapping; /* NULL if the pages are adjacent in the guest too */
	size_t mapping_bytes;
	uint32_t run_count;
};

/* A list of equal pages, and the part of them that counts. */
struct mana_pages {
	uint64_t *addresses;
	uint32_t count;
	uint32_t page_bytes;
	uint32_t offset;
	uint64_t length;
};

/* These return 0 or an errno. */
int mana_ram_init(struct mana_ram *ram);
int mana_ram_replace(struct mana_ram *ram, const struct mana_ram_range *ranges, unsigned count);
void mana_ram_destroy(struct mana_ram *ram);

/* Returns NULL unless all of it is RAM. */
uint8_t *mana_ram_at(const struct mana_ram *ram, uint64_t address, uint64_t length);

/* Returns 0, or an errno with a reason kept. */
int mana_window_open(struct mana_ram *ram, const struct mana_pages *pages,
                     struct mana_window *window);
void mana_window_close(struct mana_ram *ram, struct mana_window *window);
