/*
 * A work queue in the guest's memory. The guest may change it at any time, so each WQE is copied
 * once, and only the copy is checked and used. Positions are unmasked, as in hw/wqe.h.
 */
#pragma once

#include "mana/entries.h"
#include "mana/ram.h"

enum {
	MANA_MAX_WQE_BYTES = 512
};

/* The key of physical addresses for the channel and Ethernet. No MR's key has its index, 0. */
#define MANA_PHYSICAL_KEY 0xffU

struct mana_wq {
	struct mana_window window;
	struct hw_ring ring;
	uint32_t id; /* with HW_CQE_IS_SQ on a send queue */
	struct mana_cq *cq;
	uint32_t oldest; /* the first WQE that has not completed */
	uint32_t next;   /* the first that has not been fetched */
	uint32_t producer;
	/* The guest has given a position or a WQE that makes no sense. */
	enum {
		MANA_WQ_SOUND,
		MANA_WQ_BREAKING, /* mana_wq_fetch() is yet to say so */
		MANA_WQ_BROKEN,
	} health;
};

struct mana_wqe {
	uint32_t position;
	uint32_t end;
	uint32_t oob_bytes;
	union {
		uint8_t bytes[40];
		struct mana_send_oob send;
	} oob;
	uint32_t sge_count; /* without the empty ones */
	struct hw_sge sges[MANA_MAX_WQE_BYTES / sizeof(struct hw_sge)];
};

enum mana_fetch {
	MANA_FETCHED,
	MANA_NO_WQE,
	MANA_BAD_WQE, /* it has been explained, and the queue has no more WQEs */
};

/* Takes over the window. Returns 0, or an errno with a reason kept. */
int mana_wq_init(struct mana_wq *wq, struct mana_window window);
void mana_wq_reset(struct mana_wq *wq);

void mana_wq_ring(struct mana_wq *wq, uint32_t producer);
enum mana_fetch mana_wq_fetch(struct mana_wq *wq, struct mana_wqe *wqe);

/* How many WQEs mana_wq_fetch() could still return. It takes none of them. */
uint32_t mana_wq_count_unfetched(const struct mana_wq *wq);

/* Writes a CQE for the queue. */
void mana_wq_complete(struct mana *mana, const struct mana_wq *wq, const union mana_cqe *cqe);

/*
 * For a WQE with the physical key. Each copies up to `*length` bytes, and sets that to how many it
 * did. They return false after explaining a bad SGE.
 */
bool mana_wqe_gather(const struct mana_ram *ram, const struct mana_wqe *wqe, void *to,
                     uint32_t *length);
bool mana_wqe_scatter(const struct mana_ram *ram, const struct mana_wqe *wqe, const void *from,
                      uint32_t *length);

/* "SQ 1024", for messages. */
#define MANA_WQ_FORMAT "the guest's %cQ %u"
#define MANA_WQ_NAME(wq) (HW_CQE_IS_SQ & (wq)->id ? 'S' : 'R'), (HW_ID_MASK & (wq)->id)
