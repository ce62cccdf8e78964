/* Receive WQEs: taking one from a QP's own queue or from an SRQ, filling it and completing it. */
#pragma once

#include "hw/limits.h"
#include "nic/eq.h"
#include "nic/sgl.h"
#include "util/lock.h"

struct nic_cq;
struct nic_qp;

struct nic_queue {
	struct hw_ring ring;
	atomic_uint producer; /* the doorbell record */
	uint32_t consumer;    /* receive queues: the next WQE to take */
};

/* QPs of any engine may share an SRQ. */
struct nic_srq {
	uint32_t id;
	uint32_t pd;
	/* XRC only; see xrc.h. */
	struct nic_cq *domain_cq;
	struct nic_cq *cq;

	atomic_uint posted;          /* WQEs, from the doorbell */
	atomic_bool is_broken;       /* by srq-error */
	atomic_bool has_just_broken; /* the other engines have yet to fail its QPs */
	struct nic_notifier notifiers[HW_MAX_ENGINES];

	struct ranked_lock lock; /* guards these on the data path */
	struct nic_queue queue;
	uint32_t taken;
	uint32_t limit; /* 0 while not armed */
};

/* The receive that a QP is filling. It is a copy, since an SRQ's ring may be reused meanwhile. */
struct nic_receive {
	bool held;
	uint32_t wqe_id; /* its position, or on an SRQ its tag */
	uint32_t length;
	uint32_t sge_count;
	struct hw_sge sges[HW_MAX_SGE + 1]; /* a power of two, to serve as a ring */
};

int nic_srq_create(struct nic *nic, const struct hw_create_srq *request, uint32_t *id);
void nic_srq_move(struct nic_srq *srq, const struct hw_ring *ring);
void nic_srq_destroy(struct nic *nic, struct nic_srq *srq);

/*
 * Takes the next receive, unless the QP still holds one from a dropped message. Returns whether the
 * QP now holds a receive.
 */
bool nic_receive_take(struct nic_qp *qp);

enum hw_error nic_receive_fill(struct nic_qp *qp, uint32_t offset, const void *data,
                               uint32_t length);

/*
 * Writes the held receive's CQE. If the CQ has no room, the QP keeps the receive so that it is
 * flushed.
 */
void nic_receive_complete(struct nic_qp *qp, const struct hw_cqe_body *cqe, bool solicited);

/* Completes the held receive with an error, and moves the QP to ERR. */
void nic_receive_fail(struct nic_qp *qp, enum hw_error error);
