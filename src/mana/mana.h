/*
 * A PCI function that Linux's mana and mana_ib drivers take for Microsoft's MANA adapter. It is a
 * second client of hw/, beside driver/. It checks what a guest writes, copies it into private rings
 * for the device, and translates the device's CQEs and EQEs back.
 *
 * This is what a transport to QEMU calls. Any thread may call, and the function has its own lock.
 * The guest is untrusted, so no offset or length can do harm.
 */
#pragma once

#include <stdio.h>

#include "util/base.h"

enum {
	MANA_CONFIG_BYTES = 256,
	MANA_BAR_BYTES = 1 << 20, /* BAR 0, the only one */
	MANA_VECTORS = 8,
	MANA_MAX_RAM_RANGES = 32,
	MANA_MAX_PLACES = 64, /* that mana_places() visits */
};

struct mana;

struct mana_bus {
	/* Whether QEMU keeps the MSI-X table and its masks. Otherwise the function does. */
	bool keeps_msix_table;
	/*
	 * Raises an interrupt. The address and data are the table's, if the function keeps that.
	 * It is called on any thread, under the function's lock, and must not wait for the guest.
	 */
	void (*interrupt)(struct mana_bus *bus, unsigned vector, uint64_t address, uint32_t data);
};

/* A range of the guest's RAM, and where it lies in a shared file. */
struct mana_ram_range {
	uint64_t address;
	uint64_t length;
	uint64_t offset;
	int fd; /* stays the caller's */
};

/* Replaces the whole map of the guest's RAM. Returns 0 or an errno. */
int mana_set_ram(struct mana *mana, const struct mana_ram_range *ranges, unsigned count);

void mana_read_config(struct mana *mana, uint64_t offset, void *data, size_t length);
void mana_write_config(struct mana *mana, uint64_t offset, const void *data, size_t length);
void mana_read_bar(struct mana *mana, uint64_t offset, void *data, size_t length);
void mana_write_bar(struct mana *mana, uint64_t offset, const void *data, size_t length);

/* A PCI reset. */
void mana_reset(struct mana *mana);

/*
 * Writes one line for each thing that the guest may still be waiting for: a command with no answer,
 * or a queue with WRs that have not completed. Returns how many lines that was.
 */
unsigned mana_print_owed(struct mana *mana, FILE *stream);

/*
 * Visits each kind of command and WR that the guest has used, in the order of first use. A name is
 * the key by which a rule counts it, such as "command=create-cq" or "op=read", or else "mad".
 */
void mana_places(struct mana *mana, void (*visit)(const char *name, uint64_t count, void *context),
                 void *context);
