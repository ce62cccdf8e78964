#include "driver/cq.h"

#include <errno.h>
#include <stdlib.h>

#include "driver/qp.h"
#include "driver/srq.h"
#include "util/lock.h"

static int allocate_ring(struct drv_device *device, struct drv_cq *cq, uint32_t wanted)
{
	cq->count = max_u32(round_up_pow2(wanted), HW_MIN_RING_BYTES / sizeof(struct hw_cqe));
	cq->capacity = drv_size(device, wanted, cq->count);
	/* A rule may be injected at any time, and its false CQEs need room of their own. */
	cq->count *= 2;
	/* One spare, to align it: calloc leaves a large ring untouched, and aligned_alloc would
	 * not. */
	cq->allocation = calloc(cq->count + 1, sizeof(struct hw_cqe));
	if (!cq->allocation)
		return ENOMEM;
	cq->entries = (void *)((char *)cq->allocation + -(uintptr_t)cq->allocation % CACHE_LINE);
	cq->head = cq->count;
	cq->rung_index = cq->count - 1;
	return 0;
}

int drv_cq_create(struct drv_device *device, struct drv_cq *cq, uint32_t wanted)
{
	int error = wanted == 0 || wanted > HW_MAX_CQE ? EINVAL : allocate_ring(device, cq, wanted);

	if (error)
		return error;
	cq->device = device;
	lock_init(&cq->lock);
	list_init(&cq->link);
	list_init(&cq->flushing_sends);
	list_init(&cq->flushing_receives);

	struct hw_command command = {
		.opcode = HW_CREATE_CQ,
		.create_cq = { .entries = cq->entries, .count = cq->count, .head = &cq->head,
.limit = cq->capacity,
.polled = &cq->polled,
},
	};

	error = drv_command(device, &command);
	if (error)
		goto free_ring;
	cq->id = command.id;
	error = drv_table_insert(device, DRV_CQS, cq->id, &cq->object);
	if (error)
		goto destroy_in_device;
	if (cq->ledger)
		cq->ledger->number = cq->id;
	pthread_mutex_lock(&device->list_lock);
	list_append(&device->cqs, &cq->link);
	pthread_mutex_unlock(&device->list_lock);
	return 0;

destroy_in_device:
	drv_destroy_in_device(device, HW_DESTROY_CQ, cq->id);
free_ring:
	free(cq->allocation);
	return error;
}

int drv_cq_destroy(struct drv_cq *cq)
{
	struct drv_device *device = cq->device;

	if (cq->users)
		return EBUSY;
	pthread_mutex_lock(&device->list_lock);
	list_remove(&cq->link);
	pthread_mutex_unlock(&device->list_lock);
	drv_table_remove(device, DRV_CQS, cq->id);
	drv_object_wait_unused(device, &cq->object);
	drv_destroy_in_device(device, HW_DESTROY_CQ, cq->id);
	free(cq->allocation);
	return 0;
}

static void set_arm(struct drv_cq *cq, enum drv_arm arm)
{
	cq->arm = arm;
	if (likely(cq->ledger))
		store_relaxed(&cq->ledger->is_armed, arm != DRV_UNARMED);
}

void drv_cq_notify(struct drv_cq *cq)
{
	pthread_mutex_lock(&cq->lock);

	bool was_armed = cq->arm != DRV_UNARMED;

	set_arm(cq, DRV_UNARMED);
	pthread_mutex_unlock(&cq->lock);
	if (was_armed && cq->on_completion)
		cq->on_completion(cq);
}

static void ring(struct drv_cq *cq, uint32_t index, bool solicited, uint64_t arm)
{
	cq->rung_index = index;
	cq->rung_solicited = solicited;
	drv_doorbell(cq->device, HW_DOORBELL_CQ,
	             hw_index_doorbell(cq->id, index, cq->count) | arm |
	                     (solicited ? HW_DOORBELL_SOLICITED : 0));
}

/*
 * The device drops a doorbell that repeats the last, and indices repeat every 8 laps. So we ring
 * every 4, or an arm after exactly 8 would be lost.
 */
void drv_cq_advance(struct drv_cq *cq, uint32_t head)
{
	store_release(&cq->head, head);
	if (unlikely((int32_t)(head - cq->rung_index) >= (int32_t)(cq->count * HW_OWNER_LAPS / 2)))
		ring(cq, head - 1, false, 0);
}

static void arm_device(struct drv_cq *cq)
{
	uint32_t head = load_relaxed(&cq->head);
	bool solicited = cq->arm == DRV_ARMED_FOR_SOLICITED;

	if ((int32_t)(head - cq->rung_index) > 0)
		ring(cq, head, solicited, HW_DOORBELL_ARM);
	else if (cq->rung_solicited && !solicited)
		ring(cq, cq->rung_index, false, HW_DOORBELL_ARM);
	/* Armed again with no poll between. If that entry has come, the last arm is spent. */
	else if (drv_cq_entry_state(cq, cq->rung_index) == HW_ENTRY_NEW)
		ring(cq, cq->rung_index + 1, solicited, HW_DOORBELL_ARM);
	else if (cq->rung_solicited != solicited)
		ring(cq, cq->rung_index, solicited, HW_DOORBELL_ARM);
}

/* The device will never fire for these. Errors wake a solicited-only arm too. */
static bool backlog_is_due(const struct drv_cq *cq)
{
	return !list_is_empty(&cq->flushing_sends) || !list_is_empty(&cq->flushing_receives) ||
	       (cq->held.queue && (cq->held.fails || cq->arm == DRV_ARMED_FOR_ANY));
}

void drv_cq_arm(struct drv_cq *cq, bool solicited_only)
{
	pthread_mutex_lock(&cq->lock);

	enum drv_arm before = cq->arm;

	if (cq->arm != DRV_ARMED_FOR_ANY)
		set_arm(cq, solicited_only ? DRV_ARMED_FOR_SOLICITED : DRV_ARMED_FOR_ANY);

	/* Nor will a dead one for the entries that it left. */
	bool is_due = backlog_is_due(cq) ||
	              (drv_refuses_posts(cq->device) && drv_cq_may_have_completions(cq));

	/* An arm that stands is left alone: the device may not have seen it yet. */
	if (!is_due && cq->arm != before)
		arm_device(cq);
	pthread_mutex_unlock(&cq->lock);
	if (is_due)
		drv_cq_notify(cq);
	drv_progress(cq->device, HW_BEFORE_SLEEP);
}

static void move_entry(struct drv_cq *cq, uint32_t from, uint32_t to)
{
	struct hw_cqe *source = drv_cq_entry(cq, from);
	struct hw_cqe *target = drv_cq_entry(cq, to);
	uint32_t queue = load_relaxed(&source->queue_and_owner) & ~HW_OWNER_MASK;

	target->body = source->body;
	store_relaxed(&target->queue_and_owner, queue | hw_owner_stamp(to, cq->count));
}

/* The others' entries close ranks toward the tail, so that the room comes back at once. */
void drv_cq_purge(struct drv_cq *cq, struct drv_qp *qp)
{
	uint32_t head = load_relaxed(&cq->head);
	uint32_t end = head;

	if (cq->held.queue && cq->held.queue->qp == qp) {
		drv_cq_count_polled(cq, cq->held.completions);
		cq->held.queue = NULL;
	}
	while (end - head < cq->count && drv_cq_entry_state(cq, end) == HW_ENTRY_NEW)
		end++;

	uint32_t kept = end;

	for (uint32_t index = end; index-- != head;) {
		struct hw_cqe *cqe = drv_cq_entry(cq, index);
		uint32_t word = load_relaxed(&cqe->queue_and_owner);

		if ((word & HW_ID_MASK & ~HW_SUBTYPE_MASK) != qp->qpn) {
			move_entry(cq, index, --kept);
			continue;
		}
		drv_cq_count_polled(cq, cqe->body.completions);
		if (qp->srq && drv_qp_queue_of(qp, word) == &qp->receives)
			drv_srq_retire(qp->srq, cqe->body.wqe, FATE_DISCARDED, NULL);
	}
	drv_cq_advance(cq, kept);
}
