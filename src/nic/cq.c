/* Writes and publishes CQEs, detects CQ overrun, and raises completion events. See cq.h. */
#include "nic/cq.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "nic/qp.h"
#include "util/barrier.h"

/* Raises an armed CQ's completion event if the awaited entry is visible. */
static void fire_if_due(struct nic_cq *cq)
{
	uint32_t end = cq->solicited_only ? cq->solicited_end : cq->published;

	if ((int32_t)(end - cq->arm_index) <= 0)
		return;
	cq->armed = false;
	nic_notify(cq->engine, &cq->completion, HW_EQE_COMPLETION);
}

static void handle_arm_doorbell(struct nic_pending_doorbell *doorbell)
{
	struct nic_cq *cq = container_of(doorbell, struct nic_cq, doorbell);
	uint64_t request = load_relaxed(&cq->arm_request);

	cq->armed = true;
	cq->solicited_only = request & HW_DOORBELL_SOLICITED;
	cq->arm_index = hw_doorbell_index(request, cq->published, cq->count);
	/*
	 * Keep solicited_end close enough to `published` to compare, however old the last solicited
	 * entry is.
	 */
	if (cq->published - cq->solicited_end > 2 * cq->count)
		cq->solicited_end = cq->published - 2 * cq->count;
	fire_if_due(cq);
}

int nic_cq_create(struct nic *nic, struct hw_create_cq *request, uint32_t *id)
{
	if (request->engine >= nic->engine_count)
		return EINVAL;

	struct nic_cq *cq = calloc(1, sizeof(*cq));

	if (!cq || id_pool_take_up_to(&nic->cq_ids, HW_MAX_CQ, id))
		goto free_cq;
	cq->engine = nic->engines[request->engine];
	request->idle = &cq->engine->link->idle;
	cq->entries = request->entries;
	cq->count = request->count;
	cq->driver_head = request->head;
	cq->limit = request->limit;
	cq->polled = request->polled;
	cq->stamps_time = request->stamps_time;
	cq->tail = cq->published = cq->solicited_end = request->count;
	cq->doorbell.answer = handle_arm_doorbell;
	cq->last_doorbell = hw_index_doorbell(*id, request->count - 1, request->count);
	list_init(&cq->link);
	list_init(&cq->users);
	nic_notifier_init(&cq->completion, *id, 0);
	nic_notifier_init(&cq->error, *id, 0);
	if (id_table_insert(&nic->cqs, *id, cq))
		goto give_back_id;
	return 0;

give_back_id:
	id_pool_give_back(&nic->cq_ids, *id);
free_cq:
	free(cq);
	return ENOMEM;
}

int nic_cq_destroy(struct nic *nic, uint32_t id)
{
	struct nic_cq *cq = id_table_find(&nic->cqs, id);

	if (!cq)
		return ENOENT;
	if (!list_is_empty(&cq->users))
		return EBUSY;
	nic_notifier_cancel(&cq->completion);
	nic_notifier_cancel(&cq->error);
	id_table_remove(&nic->cqs, id);
	id_pool_give_back(&nic->cq_ids, id);
	free(cq);
	return 0;
}

void nic_cq_break(struct nic_cq *cq)
{
	if (!cq->overflowed)
		nic_notify(cq->engine, &cq->error, HW_EQE_CQ_ERROR);
	cq->overflowed = cq->refused = true;
	list_append(&cq->engine->unpublished, &cq->link);
}

/* The count includes reserved entries. */
static uint32_t unread_entries(const struct nic_cq *cq)
{
	/* Pairs with the driver's store of its head, made once it has read the entries. */
	return cq->tail + cq->reserved - load_acquire(cq->driver_head);
}

static uint32_t unpolled_completions(const struct nic_cq *cq)
{
	return cq->completions - load_acquire(cq->polled);
}

static void move_entries(struct nic_cq *cq, struct hw_cqe *entries, uint32_t count)
{
	for (uint32_t index = load_acquire(cq->driver_head); index != cq->tail; index++) {
		bool is_published = (int32_t)(index - cq->published) < 0;

		hw_cqe_copy(&entries[index & (count - 1)], &cq->entries[index & (cq->count - 1)],
		            hw_owner_stamp(is_published ? index : index - count, count));
	}
	cq->entries = entries;
	cq->count = count;
}

int nic_cq_resize(struct nic *nic, uint32_t id, const struct hw_resize_cq *request)
{
	struct nic_cq *cq = id_table_find(&nic->cqs, id);

	if (!cq)
		return ENOENT;
	if (cq->overflowed)
		return EOVERFLOW;
	if (unpolled_completions(cq) > request->max_unpolled)
		return EINVAL;
	if (request->entries != cq->entries)
		move_entries(cq, request->entries, request->count);
	cq->limit = request->limit;
	cq->last_doorbell = request->last_doorbell;
	return 0;
}

/* Unless the device is strict, completions that share a CQE count as one. */
static uint32_t weight_of(const struct nic_cq *cq, uint32_t completions)
{
	return cq->engine->faults->options.strict ? completions : 1;
}

ALWAYS_INLINE bool nic_cq_has_room(const struct nic_cq *cq, uint32_t weight)
{
	return !cq->overflowed && unread_entries(cq) < cq->count &&
	       unpolled_completions(cq) + weight <= cq->limit;
}

bool nic_cq_claim_room(struct nic_cq *cq, uint32_t completions)
{
	if (likely(nic_cq_has_room(cq, weight_of(cq, completions))))
		return true;
	nic_cq_break(cq);
	return false;
}

/* Returns the next entry, for the caller to fill in its body. */
static ALWAYS_INLINE struct hw_cqe_body *append(struct nic_cq *cq, uint32_t queue)
{
	struct hw_cqe *cqe = &cq->entries[cq->tail & (cq->count - 1)];

	assert(cq->tail - load_acquire(cq->driver_head) < cq->count);
	/* Under the last lap's stamp, the entry still reads as absent. */
	store_relaxed(&cqe->queue_and_owner,
	              queue | hw_owner_stamp(cq->tail - cq->count, cq->count));
	cq->tail++;
	list_append(&cq->engine->unpublished, &cq->link);
	if (unlikely(cq->stamps_time))
		cqe->time_ns = nic_now_ns(cq->engine);
	return &cqe->body;
}

static void place(struct nic_cq *cq, const struct nic_completion *completion, uint32_t weight)
{
	struct hw_cqe_body *body = append(cq, completion->queue);

	*body = completion->body;
	body->completions = weight;
}

ALWAYS_INLINE struct hw_cqe_body *nic_cq_append(struct nic_cq *cq, uint32_t queue, bool solicited)
{
	struct hw_cqe_body *body = append(cq, queue);

	cq->completions++;
	if (solicited)
		cq->solicited_end = cq->tail;
	*body = (struct hw_cqe_body){ .completions = 1 };
	return body;
}

bool nic_cq_reserve(struct nic_cq *cq, const struct nic_completion *completion)
{
	if (!nic_cq_claim_room(cq, completion->body.completions))
		return false;
	cq->completions += weight_of(cq, completion->body.completions);
	cq->reserved++;
	return true;
}

void nic_cq_write_reserved(struct nic_cq *cq, const struct nic_completion *completion)
{
	assert(cq->reserved > 0);
	cq->reserved--;
	place(cq, completion, weight_of(cq, completion->body.completions));
	if (completion->solicited)
		cq->solicited_end = cq->tail;
}

bool nic_cq_write(struct nic_cq *cq, const struct nic_completion *completion)
{
	if (!nic_cq_reserve(cq, completion))
		return false;
	nic_cq_write_reserved(cq, completion);
	return true;
}

/* The limit is at most half of the ring, so the other half is free for spurious CQEs. */
bool nic_cq_write_spurious(struct nic_cq *cq, const struct nic_completion *completion)
{
	if (cq->overflowed || unread_entries(cq) >= cq->count / 2)
		return false;
	place(cq, completion, 0);
	return true;
}

static ALWAYS_INLINE void publish(struct nic_cq *cq)
{
	for (; cq->published != cq->tail; cq->published++) {
		atomic_uint *word = &cq->entries[cq->published & (cq->count - 1)].queue_and_owner;
		uint32_t queue = load_relaxed(word) & ~HW_OWNER_MASK;

		store_release(word, queue | hw_owner_stamp(cq->published, cq->count));
	}
	if (cq->armed)
		fire_if_due(cq);
}

static COLD void fail_users(struct nic_cq *cq)
{
	cq->refused = false;
	nic_run_all_soon(cq->engine);
	list_for_each(node, &cq->users) {
		struct nic_qp *qp = container_of(node, struct nic_cq_user, link)->qp;

		if (qp->attr.qp_state != IBV_QPS_RESET)
			nic_qp_fail(qp, HW_EQE_QP_FATAL);
	}
}

ALWAYS_INLINE void nic_publish_completions(struct nic_engine *engine)
{
	while (!list_is_empty(&engine->unpublished)) {
		struct nic_cq *cq =
			container_of(list_pop(&engine->unpublished), struct nic_cq, link);

		if (unlikely(cq->refused))
			fail_users(cq);
		publish(cq);
	}
}
