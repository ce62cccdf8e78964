/* The guest's PDs and MRs. The guest uses the device's own keys, and the device checks them. */
#pragma once

#include "hw/wqe.h"
#include "mana/object.h"

struct mana_pd {
	struct mana_object object;
	/*
	 * A kernel's PD has a key for all physical addresses, which its physical MRs share. It is
	 * as old as the PD, so no WQE can name it without mana_pd_check_sge() knowing.
	 */
	uint32_t physical_key; /* 0 for none */
	struct pin *physical_pin;
	unsigned physical_mrs;
};

/*
 * The device would let the physical key reach addresses that are not RAM. This changes such an SGE
 * so that the device fails it.
 */
void mana_pd_check_sge(const struct mana *mana, const struct mana_pd *pd, struct hw_sge *sge);

/* Copies from the start of an SGE with the physical key. Returns false if it is no such SGE. */
bool mana_pd_read(const struct mana *mana, const struct mana_pd *pd, const struct hw_sge *sge,
                  void *to, size_t length);
