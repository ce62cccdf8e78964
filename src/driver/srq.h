/*
 * Shared receive queues (IBA 10.2.9). Their receives complete in any order and on any CQ, so each
 * receive has a slot of its own, named by a tag. A receive belongs to no QP until a message takes
 * it, and until then it is never flushed.
 */
#pragma once

#include "driver/memory.h"
#include "driver/queue.h"
#include "util/lock.h"

struct srq_slot {
	uint64_t wr_id;
	uint32_t tag; /* the slot's index in the low bits, and a count of its uses above */
	bool posted;
	uint32_t flushed_by; /* XRC: the QP that stopped while it held the receive, or 0 */
};

struct drv_srq {
	/* Set by the user before creation. Each may be NULL. */
	void (*on_event)(struct drv_srq *srq, enum ibv_event_type event);
	struct counters *counters;
	struct drv_xrcd *xrcd; /* only an XRC SRQ has this and `cq`; see xrc.h */
	struct drv_cq *cq;

	struct drv_pd *pd;
	struct drv_object object;
	uint32_t id;
	atomic_uint users;
	uint32_t max_sge;
	atomic_uint asked_depth;
	struct check_queue *check; /* NULL without --check */
	bool is_observed;          /* see observe.h */
	struct list flush_link;    /* on the CQ's list, under its lock, while a receive is marked */

	struct ranked_lock lock; /* guards the rest */
	atomic_uint depth;
	struct drv_ring ring;
	struct srq_slot *slots; /* sized, like the ring, for the SRQ's greatest depth so far */
	struct id_pool free_slots;
};

/* Rounds the sizes in `attr` up to the real ones. */
int drv_srq_create(struct drv_pd *pd, struct drv_srq *srq, struct ibv_srq_attr *attr);
int drv_srq_destroy(struct drv_srq *srq); /* EBUSY */

/*
 * Rounds `max_wr` up and keeps the posted receives. Fails with EINVAL if there are more than
 * `max_wr`.
 */
int drv_srq_resize(struct drv_srq *srq, uint32_t *max_wr);

/* Asks for one event when a receive is taken and fewer than `limit` are left. */
int drv_srq_arm(struct drv_srq *srq, uint32_t limit);
int drv_srq_query(struct drv_srq *srq, struct ibv_srq_attr *attr);

int drv_srq_post(struct drv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);

/*
 * Internal to the driver. Frees the tag's slot, or returns false if the tag names no posted
 * receive.
 */
bool drv_srq_retire(struct drv_srq *srq, uint32_t tag, enum wr_outcome outcome, uint64_t *wr_id);

/* Marks a receive for the next poll to flush. Returns false if the tag names no posted receive. */
bool drv_srq_mark_for_flush(struct drv_srq *srq, uint32_t tag, uint32_t qpn);

/* Copies out the slot of a marked receive, if there is one. */
bool drv_srq_find_marked(struct drv_srq *srq, struct srq_slot *found);
