/*
 * A guest's QP. Each of its queues has a private ring for the device, so the device never reads a
 * WQE that the guest can change. The payload is not copied. The QP also has a private CQ with room
 * for all its WQEs, each of which is signaled there.
 *
 * qp.c makes and changes QPs, post.c copies WQEs in, and complete.c translates CQEs out.
 */
#pragma once

#include "hw/device.h"
#include "mana/memory.h"
#include "mana/wq.h"

/* A ring that the device reads. */
struct mana_private_ring {
	struct hw_ring ring;
	uint32_t position;
	atomic_uint *record;
};

/* A WQE that has been fetched and has not completed. */
struct mana_work {
	uint32_t position; /* in the guest's ring */
	uint32_t end;
	uint32_t private_position;
	uint32_t response_buffer_end; /* in the guest's ring of those */
	uint32_t last_psn;
	uint16_t error; /* of a bad WQE, for which the device has one that must fail */
	bool is_signaled;
};

struct mana_qp_queue {
	struct mana_wq wq;
	struct mana_private_ring private;
	struct mana_work *works;
	uint32_t mask;
	uint32_t fetched; /* these two count WQEs since RESET */
	uint32_t retired;
	/* It has had its one error CQE, after which the guest flushes the rest by itself. */
	bool has_failed;
	struct wr_totals *totals; /* or NULL */
};

struct mana_private_cq {
	uint32_t id;
	struct hw_cqe *entries;
	uint32_t count;
	atomic_uint head;
	atomic_uint polled;
};

struct mana_qp {
	struct mana_object object;
	enum ibv_qp_type type;
	bool is_gsi;
	uint32_t qpn; /* in the device; 0 until it is there */
	uint32_t serial;
	uint32_t epoch;
	uint32_t doorbell_page;
	uint32_t ring_bytes; /* its part of the function's */
	struct mana_pd *pd;
	struct counters *counters; /* or NULL */
	struct hw_send_doorbell *send_doorbell;
	struct hw_qp_status status; /* as of the last command */

	struct mana_qp_queue sends;
	struct mana_qp_queue receives;
	struct mana_wq response_buffers; /* RC */
	struct mana_private_ring private_response_buffers;
	struct mana_private_cq cq;

	/* RC: the guest gets one CQE when the sends are done up to the PSN that it armed. */
	uint32_t done_psn;
	uint32_t armed_psn;
	bool is_psn_armed;
};

/* `queue` is any id of the QP's, with HW_CQE_IS_SQ for a send queue. Returns NULL for none. */
struct mana_qp *mana_find_qp(struct mana *mana, uint32_t queue);

/* What the guest and its peers call the QP. */
static inline uint32_t mana_qp_number(const struct mana_qp *qp)
{
	return qp->is_gsi ? GSI_QPN : qp->qpn;
}

static inline enum ibv_qp_state mana_qp_state(const struct mana_qp *qp)
{
	return qp->status.attr.qp_state;
}

static inline struct mana_work *mana_work_at(const struct mana_qp_queue *queue, uint32_t index)
{
	return &queue->works[index & queue->mask];
}

/* Both update `status`. The first returns 0 or an errno. */
int mana_qp_command(struct mana *mana, struct mana_qp *qp, struct hw_command *command);
void mana_qp_stop(struct mana *mana, struct mana_qp *qp);

/* Returns false if the guest posts nothing on that queue. */
bool mana_qp_ring(struct mana *mana, struct mana_qp *qp, uint32_t queue, uint32_t producer);
/* Gives the device the WQEs that the QP's state allows. */
void mana_qp_fetch(struct mana *mana, struct mana_qp *qp);

void mana_qp_arm_psn(struct mana *mana, struct mana_qp *qp, uint32_t psn);
/* Translates the private CQ's entries. */
void mana_qp_poll(struct mana *mana, struct mana_qp *qp);
void mana_qp_on_event(struct mana *mana, struct mana_qp *qp, enum hw_eqe_type event);
/*
 * For a QP in ERR: writes an error CQE for each queue that has WQEs and has had none. The oldest
 * receive gets `receive_error`.
 */
void mana_qp_flush(struct mana *mana, struct mana_qp *qp, enum hw_error receive_error);
/* Retires all of the queue's WQEs, with no CQE. */
void mana_queue_abandon(struct mana_qp_queue *queue, enum wr_outcome outcome);

unsigned mana_qp_print_owed(const struct mana_qp *qp, FILE *stream);
