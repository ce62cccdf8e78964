/* Queue pairs: creating and destroying them, changing their state, and posting to them. */
#pragma once

#include "driver/cq.h"
#include "driver/memory.h"
#include "util/lock.h"

struct drv_qp_init {
	enum ibv_qp_type type;
	struct drv_cq *send_cq;
	struct drv_cq *recv_cq; /* an XRC send QP gives its send CQ, and asks for no receives */
	struct drv_srq *srq;
	struct ibv_qp_cap cap; /* creation rounds it up to the real sizes */
	bool signal_all;
};

struct drv_qp {
	/* Set by the user before creation. The pointers may be NULL. */
	void (*on_event)(struct drv_qp *qp, enum ibv_event_type event);
	struct counters *counters;
	bool is_gsi; /* set by drv_gsi_create() */

	struct drv_device *device;
	struct drv_pd *pd;
	struct drv_srq *srq;
	struct drv_object object;
	struct list link; /* on the device's list */
	uint32_t qpn;
	uint32_t serial;          /* counts the process's QPs from 1 */
	_Atomic uint64_t peer[2]; /* the peer's GID, for the fault rules */
	_Atomic uint8_t port;     /* also for the fault rules */
	enum ibv_qp_type type;
	struct ibv_qp_cap cap;
	bool signal_all;

	struct drv_queue sends;
	struct hw_send_doorbell *send_doorbell;
	/* The sends' post lock guards these three. */
	struct drv_ring response_buffers; /* RC */
	struct drv_ring memory_ops;       /* RC and UC: binds and local invalidates */
	uint8_t mtu_log2;
	/*
	 * With an SRQ this queue has no ring, and holds only a receive that the device has
	 * returned.
	 */
	struct drv_queue receives;

	struct ranked_lock modify_lock; /* guards these, and is held over the QP's commands */
	struct ibv_qp_attr attr;        /* the device's last answer, kept in case it dies */
	bool in_error;                  /* both queues are flushing */
	bool is_being_destroyed;
	atomic_uint epoch;        /* changes when the QP recovers, making earlier errors stale */
	struct drv_group *groups; /* multicast */

	struct drv_work error_work;
	atomic_uint failed_epoch; /* the error work acts only if this is the current epoch */
	atomic_int failure_event; /* the event that the error work then raises */

	atomic_bool was_stopped;     /* the QP was moved to ERR on request, and not by an error */
	atomic_uint explained_epoch; /* the epoch in which a flush was last explained */
};

static inline bool drv_qp_type_is_xrc(enum ibv_qp_type type)
{
	return type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV;
}

static inline bool drv_qp_type_is_supported(enum ibv_qp_type type)
{
	return type == IBV_QPT_RC || type == IBV_QPT_UC || type == IBV_QPT_UD ||
	       drv_qp_type_is_xrc(type);
}

/* Whether the QP follows RC's protocol. */
static inline bool drv_qp_is_reliable(const struct drv_qp *qp)
{
	return qp->type == IBV_QPT_RC || drv_qp_type_is_xrc(qp->type);
}

int drv_qp_create(struct drv_pd *pd, struct drv_qp *qp, struct drv_qp_init *init);

/* Discards the QP's WRs and unread completions. Does not wait for the device or a peer. */
void drv_qp_destroy(struct drv_qp *qp);

/* On a failed device, only the moves to ERR and RESET work, because teardown may need them. */
int drv_qp_modify(struct drv_qp *qp, const struct ibv_qp_attr *attr, uint32_t mask);
void drv_qp_query(struct drv_qp *qp, struct ibv_qp_attr *attr);

/* On an error, `bad_wr` is the first WR that was not accepted. The WRs before it stay posted. */
int drv_qp_post_send(struct drv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int drv_qp_bind_type_1(struct drv_qp *qp, struct ibv_send_wr *bind);
int drv_qp_post_recv(struct drv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);

/* Accepts the whole chain, or on an error none of it. */
int drv_qp_post_batch(struct drv_qp *qp, struct ibv_send_wr *wr);

/* The rest is internal to the driver. */

/* Executes a QP command and saves the attributes that the device returns. Needs the modify lock. */
int drv_qp_command(struct drv_qp *qp, struct hw_command *command, struct hw_qp_status *status);

/* Copies `attr` to where the fault rules and the counters read it. Needs the modify lock. */
void drv_qp_publish_attr(struct drv_qp *qp);

static inline void drv_qp_raise(struct drv_qp *qp, enum ibv_event_type event)
{
	if (qp->on_event)
		qp->on_event(qp, event);
}

/* Needs the lock of the queue's CQ. A receive from an SRQ is counted in the SRQ instead. */
static inline void drv_count_outcome(struct drv_queue *queue, enum wr_outcome outcome,
                                     uint64_t count)
{
	if (likely(queue->totals))
		counters_add(&queue->totals->outcomes[outcome], count);
}

/*
 * Returns the queue that a CQE's last word names (see enum hw_subtype), or NULL if the QP has no
 * such queue.
 */
static inline struct drv_queue *drv_qp_queue_of(struct drv_qp *qp, uint32_t word)
{
	bool is_sq = word & HW_CQE_IS_SQ;
	uint32_t subtype = word & HW_SUBTYPE_MASK;

	if (subtype == 0)
		return is_sq ? &qp->sends : &qp->receives;
	if (is_sq && subtype == HW_SQ_MEMORY)
		return qp->type == IBV_QPT_UD ? NULL : &qp->sends;
	if (!drv_qp_is_reliable(qp))
		return NULL;
	/*
	 * The response queue is an SQ that belongs to the receive side, and the response buffer
	 * queue is an RQ that belongs to the send side.
	 */
	if (is_sq)
		return subtype == HW_SQ_RESPONSES ? &qp->receives : NULL;
	return subtype == HW_RQ_RESPONSE_BUFFERS ? &qp->sends : NULL;
}
