/* The function's configuration space and registers, and its interrupts. */
#pragma once

#include "mana/mana.h"

/* Offsets in BAR 0. */
enum {
	MANA_BAR_DOORBELL_OFFSET = 0x8,
	MANA_BAR_DOORBELL_PAGE_BYTES = 0x10,
	MANA_BAR_MAILBOX_OFFSET = 0x18,
	MANA_BAR_MAILBOX = 0x100, /* the shared-memory channel */
	MANA_BAR_MSIX_TABLE = 0x1000,
	MANA_BAR_MSIX_PENDING = 0x2000,
	MANA_BAR_DOORBELLS = 0x10000,
};

enum {
	MANA_MAILBOX_BYTES = 32
};

struct mana_msix_entry {
	uint64_t address;
	uint32_t data;
	uint32_t control;
};

struct mana_pci {
	struct mana_bus *bus;
	uint8_t config[MANA_CONFIG_BYTES];
	uint8_t mailbox[MANA_MAILBOX_BYTES];
	struct mana_msix_entry msix_table[MANA_VECTORS];
	uint64_t pending_vectors;
};

void mana_pci_reset(struct mana_pci *pci);
void mana_pci_interrupt(struct mana_pci *pci, unsigned vector);
