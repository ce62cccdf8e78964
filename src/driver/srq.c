/* Creates, resizes and posts to shared receive queues. See srq.h. */
#include "driver/srq.h"

#include <errno.h>
#include <stdlib.h>

#include "diag/explain.h"
#include "diag/timeline.h"
#include "driver/explain.h"
#include "driver/wqe.h"
#include "driver/xrc.h"
#include "util/lock.h"

#define SLOT_USE 0x10000U

_Static_assert(HW_MAX_WR <= SLOT_USE, "a slot's index fits below the count of its uses");

static void free_memory(struct drv_srq *srq)
{
	id_pool_destroy(&srq->free_slots);
	check_queue_destroy(srq->check);
	free(srq->slots);
	drv_buffer_free(&srq->ring.buffer);
}

/* The device takes WQEs in order and copies them, so a free slot means room in the ring. */
static int allocate_ring(const struct drv_srq *srq, struct drv_ring *ring, uint32_t depth)
{
	return drv_ring_init(ring, srq->pd->allocator, depth, drv_recv_wqe_bytes(srq->max_sge));
}

static int add_slots_up_to(struct drv_srq *srq, uint32_t depth)
{
	uint32_t old = srq->free_slots.total;

	if (depth <= old)
		return 0;

	struct srq_slot *slots = realloc(srq->slots, depth * sizeof(*slots));

	if (!slots)
		return ENOMEM;
	memset(slots + old, 0, (depth - old) * sizeof(*slots));
	srq->slots = slots;
	return id_pool_add(&srq->free_slots, old, depth - old);
}

static uint32_t count_posted(const struct drv_srq *srq)
{
	return srq->free_slots.total - srq->free_slots.free;
}

/* The PD, and an XRC SRQ's domain and CQ, cannot be destroyed before the SRQ. */
static void count_as_user(struct drv_srq *srq, int change)
{
	srq->pd->users += (unsigned)change;
	if (!srq->xrcd)
		return;
	srq->xrcd->pd.users += (unsigned)change;
	srq->cq->users += (unsigned)change;
}

int drv_srq_create(struct drv_pd *pd, struct drv_srq *srq, struct ibv_srq_attr *attr)
{
	struct hw_command command = { .opcode = HW_CREATE_SRQ };

	if (!drv_is_in_range("max_wr", attr->max_wr, 1, HW_MAX_WR) ||
	    !drv_is_in_range("max_sge", attr->max_sge, 0, HW_MAX_SGE))
		return EINVAL;
	srq->pd = pd;
	srq->asked_depth = attr->max_wr;
	srq->check = check_queue_of_srq(srq);
	srq->is_observed = srq->check || timeline_is_on();
	srq->depth = drv_granted_size(pd->device, LIMIT_SRQ_WR, attr->max_wr,
	                              round_up_pow2(attr->max_wr));
	srq->max_sge = drv_granted_size(pd->device, LIMIT_SRQ_SGE, attr->max_sge,
	                                drv_recv_sge_capacity(attr->max_sge));
	ranked_lock_init(&srq->lock, RANK_TABLE_OR_SRQ);
	list_init(&srq->flush_link);

	int error = add_slots_up_to(srq, srq->depth) ? ENOMEM
	                                             : allocate_ring(srq, &srq->ring, srq->depth);

	if (error)
		goto free_memory;
	command.create_srq = (struct hw_create_srq){ .ring = srq->ring.memory, .pd = pd->id };
	if (srq->xrcd) {
		command.create_srq.domain_cq = srq->xrcd->cq.id;
		command.create_srq.cq = srq->cq->id;
	}
	error = drv_command(pd->device, &command);
	if (error)
		goto free_memory;
	srq->id = command.id;
	error = drv_table_insert(pd->device, DRV_SRQS, srq->id, &srq->object);
	if (error)
		goto destroy_in_device;
	if (srq->counters) {
		srq->counters->recv_cq = command.create_srq.cq;
		srq->counters->number = srq->id;
	}
	count_as_user(srq, 1);
	attr->max_wr = srq->depth;
	attr->max_sge = srq->max_sge;
	return 0;

destroy_in_device:
	drv_destroy_in_device(pd->device, HW_DESTROY_SRQ, srq->id);
free_memory:
	free_memory(srq);
	return error;
}

int drv_srq_destroy(struct drv_srq *srq)
{
	struct drv_device *device = srq->pd->device;

	if (srq->users)
		return EBUSY;
	drv_table_remove(device, DRV_SRQS, srq->id);
	drv_object_wait_unused(device, &srq->object);
	if (srq->xrcd)
		drv_xrc_detach_srq(srq);
	drv_destroy_in_device(device, HW_DESTROY_SRQ, srq->id);
	if (srq->counters)
		counters_add(&srq->counters->receives.outcomes[OUTCOME_DISCARDED],
		             count_posted(srq));
	free_memory(srq);
	count_as_user(srq, -1);
	return 0;
}

/*
 * Moves the SRQ to the ring in `spare`, and leaves the unused ring there. The caller holds the
 * lock, which keeps posts out.
 */
static int move_to_larger(struct drv_srq *srq, struct drv_ring *spare)
{
	struct hw_device *hw = srq->pd->device->hw;
	struct drv_ring old = srq->ring;
	struct hw_command command = { .opcode = HW_MOVE_SRQ,
		                      .id = srq->id,
		                      .srq_ring = spare->memory };
	int error = hw->command(hw, &command);

	if (error)
		return error;
	srq->ring = *spare;
	srq->ring.position = old.position;
	*spare = old;
	return 0;
}

int drv_srq_resize(struct drv_srq *srq, uint32_t *max_wr)
{
	struct drv_device *device = srq->pd->device;
	struct drv_ring spare;

	if (*max_wr == 0 || *max_wr > HW_MAX_WR)
		return REFUSAL(EINVAL, "max_wr is %u, and must be 1 to %d", *max_wr, HW_MAX_WR);

	uint32_t depth = drv_granted_size(device, LIMIT_SRQ_WR, *max_wr, round_up_pow2(*max_wr));
	int error = device->failed ? EIO : allocate_ring(srq, &spare, depth);

	if (error)
		return error;
	lock_acquire(&srq->lock);
	if (count_posted(srq) > *max_wr)
		error = REFUSAL(EINVAL, "SRQ %u has %u receives outstanding, more than max_wr %u",
		                srq->id, count_posted(srq), *max_wr);
	else
		error = add_slots_up_to(srq, depth);
	if (!error && spare.memory.bytes > srq->ring.memory.bytes)
		error = move_to_larger(srq, &spare);
	if (!error) {
		srq->asked_depth = *max_wr;
		srq->depth = *max_wr = depth;
	}
	lock_release(&srq->lock);
	drv_buffer_free(&spare.buffer);
	drv_service(device);
	return error;
}

int drv_srq_arm(struct drv_srq *srq, uint32_t limit)
{
	struct hw_command command = { .opcode = HW_ARM_SRQ, .id = srq->id, .srq_limit = limit };

	return drv_is_in_range("srq_limit", limit, 0, srq->depth)
	               ? drv_command(srq->pd->device, &command)
	               : EINVAL;
}

int drv_srq_query(struct drv_srq *srq, struct ibv_srq_attr *attr)
{
	struct hw_command command = { .opcode = HW_QUERY_SRQ, .id = srq->id };
	int error = drv_command(srq->pd->device, &command);

	if (!error)
		*attr = (struct ibv_srq_attr){
			.max_wr = srq->depth,
			.max_sge = srq->max_sge,
			.srq_limit = command.srq_limit,
		};
	return error;
}

static int post_one(struct drv_srq *srq, const struct ibv_recv_wr *wr)
{
	if ((uint32_t)wr->num_sge > srq->max_sge)
		return REFUSAL(EINVAL, "num_sge is %d, and SRQ %u has a max_sge of %u", wr->num_sge,
		               srq->id, srq->max_sge);
	if (count_posted(srq) >= load_relaxed(&srq->depth))
		return REFUSAL(ENOMEM, "SRQ %u is full, with a max_wr of %u", srq->id,
		               count_posted(srq));

	uint32_t index = id_pool_take(&srq->free_slots);
	struct srq_slot *slot = &srq->slots[index];

	*slot = (struct srq_slot){
		.wr_id = wr->wr_id,
		.tag = (slot->tag | index) + SLOT_USE,
		.posted = true,
	};
	if (unlikely(srq->is_observed))
		drv_observe_srq_receive(srq, index, wr);
	drv_write_receive(&srq->ring, wr->sg_list, (uint32_t)wr->num_sge, slot->tag);
	if (srq->counters)
		counters_add(&srq->counters->receives.posted, 1);
	return 0;
}

int drv_srq_post(struct drv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct drv_device *device = srq->pd->device;

	lock_acquire(&srq->lock);

	int error = drv_refuses_posts(device) ? EIO : 0;

	while (wr && !error) {
		uint32_t count = 0;

		for (; wr && count < HW_DOORBELL_MAX_WQES; wr = wr->next, count++) {
			error = post_one(srq, wr);
			if (error)
				break;
		}
		if (count)
			drv_doorbell(device, HW_DOORBELL_SRQ,
			             hw_work_doorbell(srq->id, count, srq->ring.position));
	}
	lock_release(&srq->lock);
	if (error)
		*bad_wr = wr;
	return error;
}

/* Needs the lock. */
static struct srq_slot *find_posted(struct drv_srq *srq, uint32_t tag)
{
	uint32_t index = tag % SLOT_USE;
	struct srq_slot *slot = index < srq->free_slots.total ? &srq->slots[index] : NULL;

	return slot && slot->posted && slot->tag == tag ? slot : NULL;
}

bool drv_srq_retire(struct drv_srq *srq, uint32_t tag, enum wr_outcome outcome, uint64_t *wr_id)
{
	uint32_t index = tag % SLOT_USE;

	lock_acquire(&srq->lock);

	struct srq_slot *slot = find_posted(srq, tag);

	if (slot) {
		if (wr_id)
			*wr_id = slot->wr_id;
		if (srq->counters)
			counters_add(&srq->counters->receives.outcomes[outcome], 1);
		if (unlikely(srq->is_observed))
			drv_observe_srq_retire(srq, index, outcome);
		slot->posted = false;
		id_pool_give_back(&srq->free_slots, index);
	}
	lock_release(&srq->lock);
	return slot;
}

bool drv_srq_mark_for_flush(struct drv_srq *srq, uint32_t tag, uint32_t qpn)
{
	lock_acquire(&srq->lock);

	struct srq_slot *slot = find_posted(srq, tag);

	if (slot)
		slot->flushed_by = qpn;
	lock_release(&srq->lock);
	return slot;
}

bool drv_srq_find_marked(struct drv_srq *srq, struct srq_slot *found)
{
	bool is_found = false;

	lock_acquire(&srq->lock);
	for (uint32_t index = 0; index < srq->free_slots.total && !is_found; index++) {
		*found = srq->slots[index];
		is_found = found->posted && found->flushed_by;
	}
	lock_release(&srq->lock);
	return is_found;
}
