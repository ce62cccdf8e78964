/* Creates, resizes, arms and purges CQs. Polling is in poll.c. */
#include "driver/cq.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "diag/explain.h"
#include "driver/explain.h"
#include "driver/srq.h"
#include "util/lock.h"

static uint32_t room_for(uint32_t wanted)
{
	return max_u32(round_up_pow2(wanted), HW_MIN_RING_BYTES / sizeof(struct hw_cqe));
}

/* The ring is twice the CQ's size, because a fault rule can add spurious CQEs at any time. */
static uint32_t entries_for(uint32_t wanted)
{
	return 2 * room_for(wanted);
}

static struct drv_cq_ring *allocate_ring(const struct drv_cq *cq, uint32_t count)
{
	struct drv_cq_ring *ring = calloc(1, sizeof(*ring));

	if (!ring)
		return NULL;
	ring->entries = drv_buffer_alloc(&ring->buffer, cq->pd ? cq->pd->allocator : NULL,
	                                 count * sizeof(struct hw_cqe), DRV_FOR_CQ);
	if (ring->entries)
		return ring;
	free(ring);
	return NULL;
}

static void free_rings(struct drv_cq_ring *ring)
{
	for (struct drv_cq_ring *older; ring; ring = older) {
		older = ring->previous;
		drv_buffer_free(&ring->buffer);
		free(ring);
	}
}

int drv_cq_create(struct drv_device *device, struct drv_cq *cq, uint32_t wanted)
{
	if (!drv_is_in_range("cqe", wanted, 1, HW_MAX_CQE))
		return EINVAL;
	cq->count = entries_for(wanted);
	cq->ring = allocate_ring(cq, cq->count);
	if (!cq->ring)
		return ENOMEM;
	cq->entries = cq->ring->entries;
	cq->capacity = drv_granted_size(device, LIMIT_CQE, wanted, room_for(wanted));
	cq->head = cq->count;
	cq->doorbell_index = cq->count - 1;
	cq->device = device;
	ranked_lock_init(&cq->lock, RANK_CQ);
	list_init(&cq->link);
	list_init(&cq->flushing_sends);
	list_init(&cq->flushing_receives);
	list_init(&cq->flushing_srqs);

	struct hw_command command = {
		.opcode = HW_CREATE_CQ,
		.create_cq = {
			.entries = cq->entries,
			.count = cq->count,
			.head = &cq->head,
			.limit = cq->capacity,
			.polled = &cq->polled,
			.stamps_time = cq->stamps_time,
			.engine = cq->engine,
		},
	};
	int error = drv_command(device, &command);

	if (error)
		goto free_ring;
	cq->id = command.id;
	cq->idle = command.create_cq.idle;
	error = drv_table_insert(device, DRV_CQS, cq->id, &cq->object);
	if (error)
		goto destroy_in_device;
	if (cq->counters)
		cq->counters->number = cq->id;
	lock_acquire(&device->list_lock);
	list_append(&device->cqs, &cq->link);
	lock_release(&device->list_lock);
	if (cq->pd)
		cq->pd->users++;
	check_cq_sized(cq, wanted);
	return 0;

destroy_in_device:
	drv_destroy_in_device(device, HW_DESTROY_CQ, cq->id);
free_ring:
	free_rings(cq->ring);
	return error;
}

int drv_cq_destroy(struct drv_cq *cq)
{
	struct drv_device *device = cq->device;

	if (cq->users)
		return EBUSY;
	lock_acquire(&device->list_lock);
	list_remove(&cq->link);
	lock_release(&device->list_lock);
	drv_table_remove(device, DRV_CQS, cq->id);
	drv_object_wait_unused(device, &cq->object);
	drv_destroy_in_device(device, HW_DESTROY_CQ, cq->id);
	free_rings(cq->ring);
	free(cq->check);
	if (cq->pd)
		cq->pd->users--;
	return 0;
}

/*
 * The caller holds the CQ's lock, which keeps out polls and doorbells. `larger` is the new ring, or
 * NULL to keep the current one.
 */
static int resize_in_device(struct drv_cq *cq, uint32_t wanted, struct drv_cq_ring *larger)
{
	struct hw_device *hw = cq->device->hw;
	uint32_t count = larger ? entries_for(wanted) : cq->count;
	uint32_t head = load_relaxed(&cq->head);
	struct hw_command command = {
		.opcode = HW_RESIZE_CQ,
		.id = cq->id,
		.resize_cq = {
			.entries = larger ? larger->entries : cq->ring->entries,
			.count = count,
			.limit = drv_granted_size(cq->device, LIMIT_CQE, wanted, round_up_pow2(wanted)),
			.max_unpolled = wanted,
			.last_doorbell = hw_index_doorbell(cq->id, cq->doorbell_index, count) |
			                 (cq->doorbell_solicited ? HW_DOORBELL_SOLICITED : 0),
		},
	};

	for (uint32_t index = head; larger && index != head + count; index++)
		store_relaxed(&larger->entries[index & (count - 1)].queue_and_owner,
		              hw_owner_stamp(index - count, count));

	/*
	 * A poll that looks without the lock could see half of the change, so make it take the
	 * lock.
	 */
	store_relaxed(&cq->has_backlog, true);

	int error = hw->command(hw, &command);

	if (error == EOVERFLOW)
		return REFUSAL(error, "CQ %u has already overrun", cq->id);
	if (error)
		return error;
	cq->capacity = command.resize_cq.limit;
	if (larger) {
		larger->previous = cq->ring;
		cq->ring = larger;
		store_release(&cq->entries, larger->entries);
		store_release(&cq->count, count);
	}
	return 0;
}

int drv_cq_resize(struct drv_cq *cq, uint32_t wanted)
{
	if (wanted == 0 || wanted > HW_MAX_CQE)
		return REFUSAL(EINVAL, "cqe is %d, and must be 1 to %d", (int)wanted, HW_MAX_CQE);
	/*
	 * Run the device first, so that the completions of WRs that were just posted are counted.
	 */
	drv_progress(cq->device, HW_ALL_ENGINES, HW_IN_BACKGROUND);

	bool grows = entries_for(wanted) > cq->count;
	struct drv_cq_ring *larger = grows ? allocate_ring(cq, entries_for(wanted)) : NULL;

	if (grows && !larger)
		return ENOMEM;
	lock_acquire(&cq->lock);
	/* Another thread may have grown it meanwhile. */
	grows = entries_for(wanted) > cq->count;

	int error = resize_in_device(cq, wanted, grows ? larger : NULL);

	lock_release(&cq->lock);
	if (error || !grows)
		free_rings(larger);
	if (error == EINVAL)
		explain_keep_reason(EINVAL, "CQ %u holds more than %u completions now", cq->id,
		                    wanted);
	if (!error)
		check_cq_sized(cq, wanted);
	drv_service(cq->device);
	return error;
}

static void set_arm(struct drv_cq *cq, enum drv_arm arm)
{
	cq->arm = arm;
	if (likely(cq->counters))
		store_relaxed(&cq->counters->is_armed, arm != DRV_UNARMED);
}

void drv_cq_notify(struct drv_cq *cq)
{
	assert(!lock_rank_is_held(RANK_POST));
	lock_acquire(&cq->lock);

	bool was_armed = cq->arm != DRV_UNARMED;

	set_arm(cq, DRV_UNARMED);
	lock_release(&cq->lock);
	if (was_armed && cq->on_completion)
		cq->on_completion(cq);
}

static NOINLINE void ring_doorbell(struct drv_cq *cq, uint32_t index, bool solicited, uint64_t arm)
{
	assert(lock_is_held(&cq->lock));
	cq->doorbell_index = index;
	cq->doorbell_solicited = solicited;
	drv_doorbell(cq->device, HW_DOORBELL_CQ,
	             hw_index_doorbell(cq->id, index, cq->count) | arm |
	                     (solicited ? HW_DOORBELL_SOLICITED : 0));
}

/*
 * The device drops a doorbell that repeats the last, and indices repeat every 8 laps of the ring.
 * So the driver rings every 4 laps, or an arm after exactly 8 would be lost.
 */
ALWAYS_INLINE void drv_cq_advance(struct drv_cq *cq, uint32_t head)
{
	assert(lock_is_held(&cq->lock));
	assert(head - load_relaxed(&cq->head) <= cq->count);
	store_release(&cq->head, head);
	if (unlikely((int32_t)(head - cq->doorbell_index) >=
	             (int32_t)(cq->count * HW_OWNER_LAPS / 2)))
		ring_doorbell(cq, head - 1, false, 0);
}

static void arm_device(struct drv_cq *cq)
{
	uint32_t head = load_relaxed(&cq->head);
	bool solicited = cq->arm == DRV_ARMED_FOR_SOLICITED;

	if ((int32_t)(head - cq->doorbell_index) > 0)
		ring_doorbell(cq, head, solicited, HW_DOORBELL_ARM);
	else if (cq->doorbell_solicited && !solicited)
		ring_doorbell(cq, cq->doorbell_index, false, HW_DOORBELL_ARM);
	/*
	 * The CQ is armed again with no poll in between. If the entry that the last arm waited for
	 * has arrived, that arm has fired, so wait for the next entry.
	 */
	else if (drv_cq_entry_state(cq, cq->doorbell_index) == HW_ENTRY_NEW)
		ring_doorbell(cq, cq->doorbell_index + 1, solicited, HW_DOORBELL_ARM);
	else if (cq->doorbell_solicited != solicited)
		ring_doorbell(cq, cq->doorbell_index, solicited, HW_DOORBELL_ARM);
}

/*
 * Whether the driver has completions of its own, for which the device raises no event. An error
 * also wakes a solicited-only arm.
 */
static bool backlog_is_due(const struct drv_cq *cq)
{
	return drv_cq_is_flushing(cq) ||
	       (cq->unfinished.queue && (cq->unfinished.fails || cq->arm == DRV_ARMED_FOR_ANY));
}

/*
 * ibv_req_notify_cq(3) promises an event only for a new completion, so a strict device is armed at
 * the end of the CQ. An arm that widens one in force keeps its index, which may be about to fire.
 */
static void arm_for_new_entries(struct drv_cq *cq, enum drv_arm before)
{
	uint32_t head = load_relaxed(&cq->head);
	uint32_t index = (int32_t)(cq->doorbell_index - head) > 0 ? cq->doorbell_index : head;

	while (before == DRV_UNARMED && drv_cq_entry_state(cq, index) == HW_ENTRY_NEW)
		index++;
	ring_doorbell(cq, index, cq->arm == DRV_ARMED_FOR_SOLICITED, HW_DOORBELL_ARM);
}

void drv_cq_arm(struct drv_cq *cq, bool solicited_only)
{
	lock_acquire(&cq->lock);

	enum drv_arm before = cq->arm;

	if (cq->arm != DRV_ARMED_FOR_ANY)
		set_arm(cq, solicited_only ? DRV_ARMED_FOR_SOLICITED : DRV_ARMED_FOR_ANY);

	/* A dead device raises no event for the CQEs that it left behind, either. */
	bool is_strict = cq->device->strict && !cq->is_gsi;
	bool is_due = !is_strict && (backlog_is_due(cq) || (drv_refuses_posts(cq->device) &&
	                                                    drv_cq_may_have_completions(cq)));

	/*
	 * Do not repeat an arm that is still in force, because the device may not have seen it yet.
	 */
	if (is_strict && cq->arm != before)
		arm_for_new_entries(cq, before);
	else if (!is_due && cq->arm != before)
		arm_device(cq);
	lock_release(&cq->lock);
	if (is_due)
		drv_cq_notify(cq);
	drv_progress(cq->device, 1U << cq->engine, HW_BEFORE_SLEEP);
}

/* One of `qp` and `srq` is NULL. */
static bool belongs_to(const struct hw_cqe *cqe, const struct drv_qp *qp, const struct drv_srq *srq)
{
	uint32_t word = load_relaxed(&cqe->queue_and_owner);

	if (hw_cqe_is_of_xrc_srq(word))
		return srq && cqe->body.srq == srq->id;
	return qp && (word & HW_ID_MASK & ~HW_SUBTYPE_MASK) == qp->qpn;
}

/* Moves the other entries toward the tail, so that the device can reuse the freed ones at once. */
static void purge(struct drv_cq *cq, struct drv_qp *qp, const struct drv_srq *srq)
{
	uint32_t head = load_relaxed(&cq->head);
	uint32_t end = head;

	assert(lock_is_held(&cq->lock));
	if (cq->unfinished.queue && cq->unfinished.queue->qp == qp) {
		drv_cq_count_polled(cq, cq->unfinished.completions);
		cq->unfinished.queue = NULL;
	}
	while (end - head < cq->count && drv_cq_entry_state(cq, end) == HW_ENTRY_NEW)
		end++;

	uint32_t kept = end;

	for (uint32_t index = end; index-- != head;) {
		struct hw_cqe *cqe = drv_cq_entry(cq, index);
		uint32_t word = load_relaxed(&cqe->queue_and_owner);

		if (!belongs_to(cqe, qp, srq)) {
			kept--;
			hw_cqe_copy(drv_cq_entry(cq, kept), cqe, hw_owner_stamp(kept, cq->count));
			continue;
		}
		drv_cq_count_polled(cq, cqe->body.completions);
		if (qp && qp->srq && drv_qp_queue_of(qp, word) == &qp->receives)
			drv_srq_retire(qp->srq, cqe->body.wqe, OUTCOME_DISCARDED, NULL);
	}
	drv_cq_advance(cq, kept);
}

void drv_cq_purge(struct drv_cq *cq, struct drv_qp *qp)
{
	purge(cq, qp, NULL);
}

void drv_cq_purge_xrc_srq(struct drv_cq *cq, const struct drv_srq *srq)
{
	purge(cq, NULL, srq);
}
