/* Writes and arms the guest's CQs and EQs, and serves their commands. See cq.h. */
#include "mana/cq.h"

#include <errno.h>
#include <inttypes.h>

#include "mana/command.h"
#include "mana/function.h"
#include "mana/region.h"

static int init_ring(struct mana_entry_ring *ring, struct mana_window window, size_t entry_bytes)
{
	uint64_t bytes = window.length;

	ring->window = window;
	if (bytes < MANA_PAGE_BYTES || bytes > MANA_MAX_CQ_BYTES || (bytes & (bytes - 1)) ||
	    (uintptr_t)window.bytes % entry_bytes)
		return REFUSAL(EINVAL,
		               "a ring of %" PRIu64
		               " bytes is unaligned, or no power of two from %d to %d",
		               bytes, MANA_PAGE_BYTES, MANA_MAX_CQ_BYTES);
	ring->count = ring->tail = (uint32_t)(bytes / entry_bytes);
	return 0;
}

/* The last word has the owner bits, so it is stored last. */
static void append(struct mana_entry_ring *ring, const void *body, size_t body_bytes, uint32_t word)
{
	uint8_t *entry =
		ring->window.bytes + (ring->tail & (ring->count - 1)) * (body_bytes + sizeof(word));

	memcpy(entry, body, body_bytes);
	store_release((atomic_uint *)(entry + body_bytes),
	              word | hw_owner_stamp(ring->tail++, ring->count));
}

static void release_eq(struct mana *mana, void *object)
{
	mana_window_close(&mana->ram, &((struct mana_eq *)object)->ring.window);
}

int mana_eq_create(struct mana *mana, struct mana_window window, uint32_t vector,
                   struct mana_eq **created)
{
	struct mana_eq *eq = mana_object_new(mana, MANA_EQ, sizeof(*eq), release_eq);

	if (!eq) {
		mana_window_close(&mana->ram, &window);
		return ENOMEM;
	}

	int error = init_ring(&eq->ring, window, sizeof(struct hw_eqe));

	if (!error && vector >= MANA_VECTORS)
		error = REFUSAL(EINVAL, "there is no vector %u", vector);
	if (error) {
		mana_object_delete(mana, &eq->object);
		return error;
	}
	eq->head = eq->ring.tail;
	eq->ring.is_armed = true;
	eq->vector = vector;
	*created = eq;
	return 0;
}

static void interrupt_if_due(struct mana *mana, struct mana_eq *eq)
{
	if (!eq->ring.is_armed || eq->head == eq->ring.tail)
		return;
	eq->ring.is_armed = false;
	mana_pci_interrupt(&mana->pci, eq->vector);
}

bool mana_eq_write(struct mana *mana, uint32_t id, enum mana_eqe_type type, uint32_t detail)
{
	struct mana_eq *eq = mana_object_with_id(mana, MANA_EQ, id);
	uint32_t details[3] = { detail };

	if (!eq)
		return false;
	if (eq->ring.tail - eq->head >= eq->ring.count) {
		explain(EXPLAIN_FAILURE, "the guest's EQ %u is full", id);
		eq->was_full = true;
		return false;
	}
	append(&eq->ring, details, sizeof(details), type);
	interrupt_if_due(mana, eq);
	return true;
}

static void raise_completion(struct mana *mana, struct mana_cq *cq)
{
	cq->ring.is_armed = false;
	cq->owes_event = !mana_eq_write(mana, cq->eq, MANA_EQE_COMPLETION, cq->object.id);
}

void mana_eq_ring(struct mana *mana, struct mana_eq *eq, uint64_t doorbell)
{
	uint32_t head = hw_doorbell_index(doorbell, eq->ring.tail, eq->ring.count);

	if (eq->ring.tail - head > eq->ring.tail - eq->head) {
		explain(EXPLAIN_FAILURE,
		        "the guest's EQ %u was rung at %u, but has EQEs from %u to %u",
		        eq->object.id, head, eq->head, eq->ring.tail);
		return;
	}
	eq->head = head;
	eq->ring.is_armed |= !!(doorbell & HW_DOORBELL_ARM);
	interrupt_if_due(mana, eq);
	if (!eq->was_full)
		return;
	eq->was_full = false;
	mana_for_each(node, mana, MANA_CQ) {
		struct mana_cq *cq = container_of(node, struct mana_cq, object.link);

		if (cq->owes_event && cq->eq == eq->object.id)
			raise_completion(mana, cq);
	}
}

static void release_cq(struct mana *mana, void *object)
{
	mana_window_close(&mana->ram, &((struct mana_cq *)object)->ring.window);
}

int mana_cq_create(struct mana *mana, struct mana_window window, uint32_t eq,
                   struct mana_cq **created)
{
	struct mana_cq *cq = mana_object_new(mana, MANA_CQ, sizeof(*cq), release_cq);

	if (!cq) {
		mana_window_close(&mana->ram, &window);
		return ENOMEM;
	}

	int error = init_ring(&cq->ring, window, sizeof(struct hw_cqe));

	if (!error && !mana_object_of(mana, MANA_EQ, mana_handle(MANA_EQ, eq)))
		error = ENOENT;
	if (error) {
		mana_object_delete(mana, &cq->object);
		return error;
	}
	cq->eq = eq;
	*created = cq;
	return 0;
}

void mana_cq_write(struct mana *mana, struct mana_cq *cq, uint32_t queue, const union mana_cqe *cqe)
{
	append(&cq->ring, cqe, sizeof(*cqe), queue);
	if (cq->ring.is_armed)
		raise_completion(mana, cq);
}

void mana_cq_ring(struct mana *mana, struct mana_cq *cq, uint64_t doorbell)
{
	if (!(doorbell & HW_DOORBELL_ARM))
		return;
	cq->ring.is_armed = true;
	if ((int32_t)(cq->ring.tail - hw_doorbell_index(doorbell, cq->ring.tail, cq->ring.count)) >
	    0)
		raise_completion(mana, cq);
}

int mana_create_eq(struct mana *mana, struct mana_call *call)
{
	const struct mana_create_eq_request *request = call->request;
	struct mana_window window;
	struct mana_eq *eq;

	if (request->type != MANA_QUEUE_EQ)
		return REFUSAL(EOPNOTSUPP, "queue type %u is not an EQ", request->type);

	int error = mana_region_open(mana, request->region, &window);

	if (error || (error = mana_eq_create(mana, window, request->vector, &eq)))
		return error;
	mana_region_forget(mana, request->region);
	*(uint32_t *)call->reply = eq->object.id;
	return 0;
}

int mana_test_eq(struct mana *mana, struct mana_call *call)
{
	uint32_t id = *(const uint32_t *)call->request;

	return mana_eq_write(mana, id, MANA_EQE_TEST, 0)
	               ? 0
	               : REFUSAL(ENOENT, "EQ %u is full, or does not exist", id);
}

int mana_destroy_eq(struct mana *mana, struct mana_call *call)
{
	const struct mana_destroy_eq_request *request = call->request;

	if (request->type != MANA_QUEUE_EQ)
		return REFUSAL(EOPNOTSUPP, "queue type %u is not an EQ", request->type);
	return mana_object_destroy(mana, MANA_EQ, mana_handle(MANA_EQ, request->id));
}

int mana_create_cq(struct mana *mana, struct mana_call *call)
{
	const struct mana_create_cq_request *request = call->request;
	struct mana_window window;
	struct mana_cq *cq;
	int error = mana_region_open(mana, request->region, &window);

	if (error || (error = mana_cq_create(mana, window, request->eq, &cq)))
		return error;
	mana_region_forget(mana, request->region);
	cq->doorbell_page = request->doorbell_page;
	*(struct mana_handle_reply *)call->reply =
		(struct mana_handle_reply){ mana_handle_of(&cq->object), cq->object.id };
	return 0;
}

int mana_destroy_cq(struct mana *mana, struct mana_call *call)
{
	const struct mana_object_request *request = call->request;

	return mana_object_destroy(mana, MANA_CQ, request->handle);
}
