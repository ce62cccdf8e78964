/* Serves the guest's reads and writes of the configuration space and the BAR. See pci.h. */
#include "mana/pci.h"

#include <inttypes.h>
#include <linux/pci_regs.h>

#include "mana/doorbell.h"
#include "mana/function.h"

enum {
	MSIX_CAPABILITY = 0x40,
	MSIX_CONTROL = MSIX_CAPABILITY + PCI_MSIX_FLAGS,
};

#define LE16(offset, value) [offset] = (value)&0xff, [(offset) + 1] = (value) >> 8 & 0xff
#define LE32(offset, value) LE16(offset, value), LE16((offset) + 2, (value) >> 16)

static const uint8_t initial_config[MANA_CONFIG_BYTES] = {
	LE16(PCI_VENDOR_ID, 0x1414),
	LE16(PCI_DEVICE_ID, 0x00ba),
	LE16(PCI_STATUS, PCI_STATUS_CAP_LIST),
	LE16(PCI_CLASS_DEVICE, 0x0200),
	[PCI_CAPABILITY_LIST] = MSIX_CAPABILITY,
	[MSIX_CAPABILITY] = PCI_CAP_ID_MSIX,
	LE16(MSIX_CONTROL, MANA_VECTORS - 1),
	LE32(MSIX_CAPABILITY + PCI_MSIX_TABLE, MANA_BAR_MSIX_TABLE),
	LE32(MSIX_CAPABILITY + PCI_MSIX_PBA, MANA_BAR_MSIX_PENDING),
};

static const uint8_t writable_config[MANA_CONFIG_BYTES] = {
	LE16(PCI_COMMAND, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER | PCI_COMMAND_INTX_DISABLE),
	LE32(PCI_BASE_ADDRESS_0, 0U - MANA_BAR_BYTES),
	LE16(MSIX_CONTROL, PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL),
};

void mana_pci_reset(struct mana_pci *pci)
{
	*pci = (struct mana_pci){ .bus = pci->bus };
	memcpy(pci->config, initial_config, sizeof(pci->config));
	for (unsigned vector = 0; vector < MANA_VECTORS; vector++)
		pci->msix_table[vector].control = PCI_MSIX_ENTRY_CTRL_MASKBIT;
}

static void deliver_pending(struct mana_pci *pci)
{
	bool is_on = pci->config[MSIX_CONTROL + 1] << 8 == PCI_MSIX_FLAGS_ENABLE;

	for (unsigned vector = 0; vector < MANA_VECTORS; vector++) {
		const struct mana_msix_entry *entry = &pci->msix_table[vector];
		bool is_open = is_on && !(entry->control & PCI_MSIX_ENTRY_CTRL_MASKBIT);

		if (!(pci->pending_vectors >> vector & 1) ||
		    !(is_open || pci->bus->keeps_msix_table))
			continue;
		pci->pending_vectors &= ~(UINT64_C(1) << vector);
		pci->bus->interrupt(pci->bus, vector, entry->address, entry->data);
	}
}

void mana_pci_interrupt(struct mana_pci *pci, unsigned vector)
{
	pci->pending_vectors |= UINT64_C(1) << vector;
	deliver_pending(pci);
}

/* Where an access lies in a block of registers at `start`, or NULL unless it is wholly inside. */
static void *within(void *block, uint64_t start, size_t size, uint64_t offset, size_t length)
{
	offset -= start;
	return offset < size && length <= size - offset ? (uint8_t *)block + offset : NULL;
}

static void read_or_zero(void *data, const void *from, size_t length)
{
	if (from)
		memcpy(data, from, length);
	else
		memset(data, 0, length);
}

void mana_read_config(struct mana *mana, uint64_t offset, void *data, size_t length)
{
	mana_lock(mana);
	read_or_zero(data, within(mana->pci.config, 0, MANA_CONFIG_BYTES, offset, length), length);
	mana_unlock(mana);
}

void mana_write_config(struct mana *mana, uint64_t offset, const void *data, size_t length)
{
	uint8_t *config = within(mana->pci.config, 0, MANA_CONFIG_BYTES, offset, length);

	mana_lock(mana);
	for (size_t i = 0; config && i < length; i++)
		config[i] ^= (config[i] ^ ((const uint8_t *)data)[i]) & writable_config[offset + i];
	deliver_pending(&mana->pci);
	mana_unlock(mana);
}

static void *writable_register(struct mana_pci *pci, uint64_t offset, size_t length)
{
	return offset < MANA_BAR_MSIX_TABLE
	               ? within(pci->mailbox, MANA_BAR_MAILBOX, MANA_MAILBOX_BYTES, offset, length)
	               : within(pci->msix_table, MANA_BAR_MSIX_TABLE, sizeof(pci->msix_table),
	                        offset, length);
}

void mana_read_bar(struct mana *mana, uint64_t offset, void *data, size_t length)
{
	uint64_t layout[] = { [MANA_BAR_DOORBELL_OFFSET / 8] = MANA_BAR_DOORBELLS,
		              [MANA_BAR_DOORBELL_PAGE_BYTES / 8] = MANA_PAGE_BYTES,
		              [MANA_BAR_MAILBOX_OFFSET / 8] = MANA_BAR_MAILBOX };
	const void *from = writable_register(&mana->pci, offset, length);

	if (!from)
		from = within(layout, 0, sizeof(layout), offset, length);
	if (!from)
		from = within(&mana->pci.pending_vectors, MANA_BAR_MSIX_PENDING, sizeof(uint64_t),
		              offset, length);
	mana_lock(mana);
	read_or_zero(data, from, length);
	mana_unlock(mana);
}

void mana_write_bar(struct mana *mana, uint64_t offset, const void *data, size_t length)
{
	void *to = writable_register(&mana->pci, offset, length);
	uint64_t doorbell;

	mana_lock(mana);
	if (to) {
		memcpy(to, data, length);
		deliver_pending(&mana->pci);
		if (offset + length == MANA_BAR_MAILBOX + MANA_MAILBOX_BYTES)
			mana_mailbox_answer(mana);
	} else if (offset >= MANA_BAR_DOORBELLS && offset < MANA_BAR_BYTES &&
	           length == sizeof(doorbell)) {
		memcpy(&doorbell, data, length);
		mana_ring_doorbell(mana, (uint32_t)(offset - MANA_BAR_DOORBELLS), doorbell);
	} else {
		explain(EXPLAIN_FAILURE,
		        "the guest wrote %zu bytes at %#" PRIx64
		        " of the BAR, which is no register",
		        length, offset);
	}
	mana_unlock(mana);
}
