/*
 * A QP's send or receive queue. It has a ring that the device reads, and a shadow queue that the
 * device cannot reach. The shadow queue has an entry for each WR from the moment the WR is accepted
 * until it is retired.
 */
#pragma once

#include <assert.h>
#include <pthread.h>

#include "diag/counters.h"
#include "driver/buffer.h"
#include "driver/check.h"
#include "driver/observe.h"
#include "hw/device.h"
#include "util/barrier.h"
#include "util/list.h"
#include "util/lock.h"

enum shadow_flag {
	SHADOW_SIGNALED = 1 << 0,
	/*
	 * Posted before the QP went from the send queue error state (IBV_QPS_SQE) back to RTS. The
	 * WR is flushed, although the queue runs again.
	 */
	SHADOW_CANCELLED = 1 << 1,
	SHADOW_MEMORY_OP = 1 << 2, /* a bind or local invalidate: it has its own ring, and no PSN */
};

struct shadow_entry {
	uint64_t wr_id;
	/* What a CQE names the WR by: an RC send's last PSN, or else the WQE's ring position. */
	uint32_t mark;
	uint32_t length;          /* sends */
	uint32_t memory_position; /* of a memory operation's WQE */
	uint8_t opcode;           /* enum ibv_wc_opcode */
	uint8_t flags;
};

/* A ring with its producer position. */
struct drv_ring {
	struct hw_ring memory;
	uint32_t position;
	atomic_uint *record; /* the doorbell record of a QP's ring; see hw/doorbell.h */
	struct drv_buffer buffer;
};

struct drv_queue {
	struct drv_qp *qp;
	struct drv_cq *cq;
	struct shadow_entry *entries;
	uint32_t mask;
	uint32_t depth;
	struct wr_totals *totals; /* may be NULL */
	uint32_t max_sge;
	uint32_t demand;           /* how many CQ entries the queue may need, for --check */
	struct check_queue *check; /* NULL without --check */
	bool is_observed;          /* see observe.h */

	struct ranked_lock post_lock; /* guards these */
	struct drv_ring ring;
	bool is_open;              /* the QP's state allows posts */
	uint32_t next_psn;         /* RC sends */
	_Atomic uint64_t producer; /* stored once the entry is filled; poll loads it first */

	/* The CQ's lock guards these. */
	_Atomic uint64_t consumer; /* stored once the WC is built; post loads it first */
	uint32_t oldest_psn;       /* RC sends: where the entry at `consumer` starts */
	uint64_t succeeded;        /* unsignaled entries before this index are not flushed, */
	bool has_flushed;          /* unless an earlier entry has been */
	atomic_bool flushing;      /* until RESET; post reads it under the post lock alone */
	struct list flush_link;    /* on the CQ's list while it has entries to flush */
};

/* Makes room for `wqes` of the largest size, so a WR that has a shadow entry always fits. */
int drv_ring_init(struct drv_ring *ring, const struct drv_allocator *allocator, uint32_t wqes,
                  uint32_t wqe_bytes);

int drv_queue_init(struct drv_queue *queue, struct drv_qp *qp, struct drv_cq *cq, uint32_t wrs);
void drv_queue_destroy(struct drv_queue *queue);

/* Allows or refuses posts from now on. Waits for a post that is under way. */
void drv_queue_set_open(struct drv_queue *queue, bool is_open);

/* Rounds an SGE count up to the number that fits in a WQE of the same size. */
static inline uint32_t drv_recv_sge_capacity(uint32_t max_sge)
{
	/*
	 * A unit holds two SGEs, and the header takes the place of one. So odd counts fit exactly.
	 */
	return max_sge | 1;
}

static inline uint32_t drv_recv_wqe_bytes(uint32_t sge_count)
{
	return align_up((max_u32(sge_count, 1) + 1) * (uint32_t)sizeof(struct hw_sge), HW_UNIT);
}

static inline struct shadow_entry *drv_queue_at(const struct drv_queue *queue, uint64_t index)
{
	return &queue->entries[index & queue->mask];
}

/* The caller holds the post lock. */
static inline bool drv_queue_is_full(const struct drv_queue *queue)
{
	return load_relaxed(&queue->producer) - load_acquire(&queue->consumer) >= queue->depth;
}

static inline void drv_queue_push(struct drv_queue *queue, struct shadow_entry entry)
{
	uint64_t producer = load_relaxed(&queue->producer);

	assert(lock_is_held(&queue->post_lock));
	assert(!drv_queue_is_full(queue));
	*drv_queue_at(queue, producer) = entry;
	if (likely(queue->totals))
		counters_add(&queue->totals->posted, 1);
	store_release(&queue->producer, producer + 1);
}

/* Returns the oldest entry, or NULL if the queue is empty. The caller holds the CQ's lock. */
static inline struct shadow_entry *drv_queue_oldest(const struct drv_queue *queue)
{
	uint64_t consumer = load_relaxed(&queue->consumer);

	return consumer == load_acquire(&queue->producer) ? NULL : drv_queue_at(queue, consumer);
}
