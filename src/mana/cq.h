/*
 * The guest's CQs and EQs, which the function only writes. Once armed, a CQ puts one EQE on its EQ,
 * and an EQ raises one interrupt.
 */
#pragma once

#include "mana/entries.h"
#include "mana/object.h"
#include "mana/ram.h"

/* What a CQ and an EQ share. Indices start at `count`, as in hw/owner.h. */
struct mana_entry_ring {
	struct mana_window window;
	uint32_t count;
	uint32_t tail;
	bool is_armed;
};

struct mana_eq {
	struct mana_object object;
	struct mana_entry_ring ring;
	uint32_t head; /* as of the last doorbell */
	bool was_full;
	unsigned vector;
};

struct mana_cq {
	struct mana_object object;
	struct mana_entry_ring ring;
	uint32_t eq; /* its id, since the guest may destroy the EQ first */
	uint32_t doorbell_page;
	bool is_private; /* to the channel or to one Ethernet queue */
	bool owes_event; /* the EQ was full */
};

/* Each takes over the window, even if it fails. They return 0, or an errno with a reason kept. */
int mana_eq_create(struct mana *mana, struct mana_window window, uint32_t vector,
                   struct mana_eq **eq);
int mana_cq_create(struct mana *mana, struct mana_window window, uint32_t eq, struct mana_cq **cq);

/* Returns false if the EQ is full, or is gone. */
bool mana_eq_write(struct mana *mana, uint32_t id, enum mana_eqe_type type, uint32_t detail);
/* As on hardware, a full CQ is overwritten, and the guest finds out by the owner bits. */
void mana_cq_write(struct mana *mana, struct mana_cq *cq, uint32_t queue,
                   const union mana_cqe *cqe);

void mana_eq_ring(struct mana *mana, struct mana_eq *eq, uint64_t doorbell);
void mana_cq_ring(struct mana *mana, struct mana_cq *cq, uint64_t doorbell);
