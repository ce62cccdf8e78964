/*
 * Shared receive queues. Their receives complete in any order and on any CQ, so each has a slot of
 * its own, named by a tag. They belong to no QP while the SRQ holds them, and are never flushed.
 */
#pragma once

#include "driver/memory.h"
#include "driver/queue.h"
#include "util/lock.h"

struct srq_slot {
	uint64_t wr_id;
	uint32_t tag; /* the slot's index, below a count of its uses */
	bool posted;
};

struct drv_srq {
	/* Set by the user before creation. Either may be NULL. */
	void (*on_event)(struct drv_srq *srq, enum ibv_event_type event);
	struct counters *counters;

	struct drv_pd *pd;
	struct drv_object object;
	uint32_t id;
	atomic_uint users;
	uint32_t max_sge;
	atomic_uint asked_depth;
	struct check_queue *check; /* NULL without --check */

	struct ranked_lock lock; /* guards the rest */
	atomic_uint depth;
	struct drv_ring ring;
	struct srq_slot *slots; /* like the ring, for the greatest depth that it has had */
	struct id_pool free_slots;
};

/* Rounds the sizes in `attr` up to the real ones. */
int drv_srq_create(struct drv_pd *pd, struct drv_srq *srq, struct ibv_srq_attr *attr);
int drv_srq_destroy(struct drv_srq *srq); /* EBUSY */

/* Rounds `max_wr` up likewise, and keeps the receives. EINVAL if it holds more than that. */
int drv_srq_resize(struct drv_srq *srq, uint32_t *max_wr);

/* Asks for one event when a receive is taken and fewer than `limit` are left. */
int drv_srq_arm(struct drv_srq *srq, uint32_t limit);
int drv_srq_query(struct drv_srq *srq, struct ibv_srq_attr *attr);

int drv_srq_post(struct drv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);

/* The driver's own. Frees the slot, unless the tag names no receive that is posted. */
bool drv_srq_retire(struct drv_srq *srq, uint32_t tag, enum wr_outcome outcome, uint64_t *wr_id);
