/*
 * The device's side of a CQ. Entries are written as work finishes. They become visible to the
 * driver at the end of the round, when their owner bits are stamped (see engine.h and hw/owner.h).
 */
#pragma once

#include "nic/engine.h"

struct nic_cq {
	struct nic_engine *engine;
	struct hw_cqe *entries;
	uint32_t count;
	const atomic_uint *driver_head;
	uint32_t limit;
	const atomic_uint *polled;
	bool stamps_time;
	uint32_t completions;   /* counted against the limit so far */
	uint32_t reserved;      /* entries that have room, and are yet to be written */
	uint32_t tail;          /* the next entry to write */
	uint32_t published;     /* the next to stamp */
	uint32_t solicited_end; /* just past the latest that wakes a solicited-only arm */
	bool overflowed;        /* never cleared: the CQ takes no more entries */
	bool refused;           /* the CQ has refused an entry in this round */
	struct list link;       /* on the engine's unpublished list */
	struct list users;      /* struct nic_cq_user */

	uint64_t burst_ns; /* when a strict device writes the CQEs that it is delaying */

	bool armed;
	bool solicited_only;
	uint32_t arm_index;
	struct nic_notifier completion;
	struct nic_notifier error;

	/* The doorbell writes these, without the engine's lock. */
	struct nic_pending_doorbell doorbell;
	uint64_t last_doorbell;
	_Atomic uint64_t arm_request;
};

/* A CQE that has not yet been written to a ring. */
struct nic_completion {
	uint32_t queue; /* the id, with HW_CQE_IS_SQ if need be */
	bool solicited;
	struct hw_cqe_body body;
};

int nic_cq_create(struct nic *nic, struct hw_create_cq *request, uint32_t *id);
int nic_cq_resize(struct nic *nic, uint32_t id, const struct hw_resize_cq *request);
int nic_cq_destroy(struct nic *nic, uint32_t id);

/* Puts the CQ in error. It takes no more entries, and its QPs fail when the round ends. */
void nic_cq_break(struct nic_cq *cq);

/* `weight` is how much the CQE would count against the CQ's limit. */
bool nic_cq_has_room(const struct nic_cq *cq, uint32_t weight);

/*
 * For the fast path: adds a CQE of weight 1, for which the caller has found room. The caller fills
 * in the rest of its body.
 */
struct hw_cqe_body *nic_cq_append(struct nic_cq *cq, uint32_t queue, bool solicited);

/* If the CQ has no room, these put it in error and return false. */
bool nic_cq_claim_room(struct nic_cq *cq, uint32_t completions);
bool nic_cq_reserve(struct nic_cq *cq, const struct nic_completion *completion);
bool nic_cq_write(struct nic_cq *cq, const struct nic_completion *completion);

/* Writes a CQE for which room was reserved. This succeeds even if the CQ is now in error. */
void nic_cq_write_reserved(struct nic_cq *cq, const struct nic_completion *completion);

/* Writes a spurious CQE, if that leaves room for the real ones. */
bool nic_cq_write_spurious(struct nic_cq *cq, const struct nic_completion *completion);

void nic_publish_completions(struct nic_engine *engine);
