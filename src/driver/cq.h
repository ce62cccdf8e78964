/* Completion queues: creating, resizing, arming and polling them. */
#pragma once

#include "driver/memory.h"
#include "driver/queue.h"
#include "util/lock.h"

struct drv_srq;

enum {
	DRV_KNOWN_QPS = 16
};

enum drv_arm {
	DRV_UNARMED,
	DRV_ARMED_FOR_SOLICITED,
	DRV_ARMED_FOR_ANY,
};

/*
 * The WRs that one send CQE completes. The CQ holds this between polls if the caller's array fills
 * first.
 */
struct drv_retirement {
	struct drv_queue *queue; /* NULL for none */
	uint64_t until;          /* the entries before this one have succeeded */
	bool fails;              /* and this one has failed, */
	uint16_t vendor_error;   /* for this reason */
	uint32_t completions;    /* how much the CQE still counts against the CQ's limit */
};

/*
 * A ring that a resize has replaced is kept until the CQ is destroyed, because a poll may be
 * reading it without the lock.
 */
struct drv_cq_ring {
	struct drv_cq_ring *previous;
	struct drv_buffer buffer;
	struct hw_cqe *entries;
};

struct drv_cq {
	/* Set by the user before creation. Each may be left 0. */
	void (*on_completion)(struct drv_cq *cq);
	void (*on_event)(struct drv_cq *cq, enum ibv_event_type event);
	struct drv_pd *pd; /* only for its allocator */
	unsigned engine;   /* of the device; it runs the QPs that send through this CQ */
	bool stamps_time;
	bool is_gsi; /* --strict does not change how it is armed */
	struct cq_counters *counters;

	struct drv_device *device;
	struct drv_object object;
	struct list link; /* on the device's list */
	uint32_t id;
	struct hw_idle_status *idle; /* of its engine */
	atomic_uint users;
	struct check_size *check; /* NULL without --check */
	atomic_bool is_unusable;  /* the CQ has overrun, on a strict device */

	/* Guards the rest, and the consumer's side of each queue on the CQ. */
	struct ranked_lock lock;
	struct drv_cq_ring *ring;
	_Atomic(struct hw_cqe *) entries; /* stored before `count`, which only grows */
	atomic_uint count;
	atomic_uint capacity; /* the size that the program is told */
	atomic_uint head;     /* the device reads it, to find out whether there is room */
	atomic_uint polled;   /* the device reads it, to enforce the capacity */
	/* A CQE is partly returned, or a queue is flushing. Poll reads this without the lock. */
	atomic_bool has_backlog;
	struct drv_retirement unfinished;
	uint64_t taken_ns; /* the time in the last CQE that poll took */
	struct list flushing_sends;
	struct list flushing_receives;
	struct list flushing_srqs; /* XRC */
	/* Caches lookups in the device's QP table, whose lock all threads share. */
	struct drv_qp *known_qps[DRV_KNOWN_QPS];
	enum drv_arm arm;
	uint32_t doorbell_index; /* in the last doorbell */
	bool doorbell_solicited;
};

/* The new CQ's capacity is at least `wanted`. */
int drv_cq_create(struct drv_device *device, struct drv_cq *cq, uint32_t wanted);
int drv_cq_destroy(struct drv_cq *cq); /* EBUSY */

/*
 * The CQ keeps its completions and stays armed. Fails with EINVAL if it holds more than `wanted`,
 * and with EOVERFLOW if it has overrun.
 */
int drv_cq_resize(struct drv_cq *cq, uint32_t wanted);

/* Returns how many WCs it filled in, or a negated errno if the ring is corrupt. */
int drv_cq_poll(struct drv_cq *cq, int budget, struct ibv_wc *wcs);

/*
 * A quick test to make before drv_cq_poll(). If it returns true, the poll is done and found
 * nothing. It always returns false while there is a fault rule.
 */
bool drv_cq_poll_is_idle(struct drv_cq *cq);

/* Polls one WC and the time of its CQE. The time is 0 for a WC that the driver made itself. */
int drv_cq_poll_timed(struct drv_cq *cq, struct ibv_wc *wc, uint64_t *time_ns);

/*
 * Asks for one call of the completion handler at the next completion, whether the device or the
 * driver makes it.
 */
void drv_cq_arm(struct drv_cq *cq, bool solicited_only);

/* The rest is internal to the driver. */

/* Calls the handler if the CQ is armed. No post, CQ or table lock may be held. */
void drv_cq_notify(struct drv_cq *cq);

/* With the lock held: gives the entries before `head` back to the device. */
void drv_cq_advance(struct drv_cq *cq, uint32_t head);

/* With the lock held: drops the QP's CQEs, both unread and partly returned. */
void drv_cq_purge(struct drv_cq *cq, struct drv_qp *qp);

/* The same for an XRC SRQ. */
void drv_cq_purge_xrc_srq(struct drv_cq *cq, const struct drv_srq *srq);

static inline struct drv_qp **drv_cq_known_qp(struct drv_cq *cq, uint32_t qpn)
{
	return &cq->known_qps[(qpn >> HW_SUBTYPE_BITS) % DRV_KNOWN_QPS];
}

static inline struct hw_cqe *drv_cq_entry(const struct drv_cq *cq, uint32_t index)
{
	uint32_t count = load_acquire(&cq->count);

	return &load_acquire(&cq->entries)[index & (count - 1)];
}

static inline enum hw_entry_state drv_cq_entry_state(const struct drv_cq *cq, uint32_t index)
{
	return hw_entry_state(load_acquire(&drv_cq_entry(cq, index)->queue_and_owner), index,
	                      load_relaxed(&cq->count));
}

static inline void drv_cq_count_polled(struct drv_cq *cq, uint32_t completions)
{
	store_release(&cq->polled, load_relaxed(&cq->polled) + completions);
}

static inline bool drv_cq_is_flushing(const struct drv_cq *cq)
{
	return !list_is_empty(&cq->flushing_sends) || !list_is_empty(&cq->flushing_receives) ||
	       !list_is_empty(&cq->flushing_srqs);
}

/* With the lock held, after changing the partly returned CQE or the flush lists. */
static inline void drv_cq_update_backlog(struct drv_cq *cq)
{
	store_relaxed(&cq->has_backlog, cq->unfinished.queue || drv_cq_is_flushing(cq));
}

/* Needs no lock. */
static inline bool drv_cq_may_have_completions(const struct drv_cq *cq)
{
	uint32_t head = load_relaxed(&cq->head);
	uint32_t count = load_acquire(&cq->count);
	uint32_t word =
		load_acquire(&load_acquire(&cq->entries)[head & (count - 1)].queue_and_owner);

	return !hw_entry_is_absent(word, head, count) || load_relaxed(&cq->has_backlog);
}
