/* Completion queues. Entries are written as work finishes, and stamped when the round ends. */
#pragma once

#include "nic/device.h"

struct nic_cq {
	struct nic *nic;
	struct hw_cqe *entries;
	uint32_t count;
	const atomic_uint *driver_head;
	uint32_t tail;          /* the next entry to write */
	uint32_t published;     /* the next to stamp */
	uint32_t solicited_end; /* just past the latest that wakes a solicited-only arm */
	bool overflowed;        /* for good: it takes no more entries */
	bool refused;           /* it has turned one away in this round */
	struct list link;       /* on the device's unpublished list */
	struct list users;      /* struct nic_cq_user */

	bool armed;
	bool solicited_only;
	uint32_t arm_index;
	struct nic_notifier completion;
	struct nic_notifier error;

	/* The doorbell's own. */
	struct nic_bell bell;
	uint64_t last_doorbell;
	_Atomic uint64_t arm_request;
};

/* One queue of a QP that completes into a CQ. */
struct nic_cq_user {
	struct list link;
	struct nic_cq *cq;
	struct nic_qp *qp;
};

int nic_cq_create(struct nic *nic, const struct hw_create_cq *request, uint32_t *id);
int nic_cq_destroy(struct nic *nic, uint32_t id);

/* If there is no room the CQ has overflowed, and its QPs fail when the round ends. */
bool nic_cq_claim_room(struct nic_cq *cq);

/* `queue` is the id, with HW_CQE_IS_SQ if need be. Returns false if there was no room. */
bool nic_cq_write(struct nic_cq *cq, uint32_t queue, const struct hw_cqe_body *body,
                  bool solicited);

void nic_publish_completions(struct nic *nic);
