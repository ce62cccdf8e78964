/* Queues events on their objects, writes them as EQEs, and raises the interrupt. */
#include "nic/eq.h"

#include <assert.h>
#include <errno.h>

#include "nic/engine.h"
#include "util/barrier.h"

int nic_eq_create(struct nic *nic, uint32_t id, const struct hw_create_eq *request)
{
	if (id >= HW_EQ_COUNT)
		return EINVAL;

	struct nic_eq *eq = &nic->eqs[id];

	eq->entries = request->entries;
	eq->count = request->count;
	eq->head = eq->tail = request->count;
	return 0;
}

void nic_ring_eq(struct nic *nic, uint64_t doorbell)
{
	uint32_t id = hw_doorbell_id(doorbell);

	if (id >= HW_EQ_COUNT)
		return;

	struct nic_eq *eq = &nic->eqs[id];
	uint32_t tail = eq->tail;
	uint32_t head = hw_doorbell_index(doorbell, tail, eq->count);

	eq->head = head;
	if (head != tail && (doorbell & HW_DOORBELL_ARM))
		atomic_fetch_or(&nic->hw.interrupts, HW_INTERRUPT_EQ(id));
}

void nic_notifier_init(struct nic_notifier *notifier, uint32_t id, uint32_t epoch)
{
	*notifier = (struct nic_notifier){ .id = id, .epoch = epoch };
	list_init(&notifier->link);
}

void nic_notifier_cancel(struct nic_notifier *notifier)
{
	list_remove(&notifier->link);
	notifier->count = 0;
}

void nic_notify(struct nic_engine *engine, struct nic_notifier *notifier, enum hw_eqe_type type)
{
	enum hw_eq eq = type == HW_EQE_COMPLETION ? HW_EQ_COMPLETIONS : HW_EQ_ERRORS;

	if (memchr(notifier->types, (int)type, notifier->count) ||
	    notifier->count == ARRAY_SIZE(notifier->types))
		return;
	notifier->types[notifier->count++] = (uint8_t)type;
	list_append(&engine->events[eq], &notifier->link);
	engine->is_calm = false;
}

static void write_oldest(struct nic_eq *eq, struct list *waiting)
{
	struct nic_notifier *notifier = container_of(waiting->next, struct nic_notifier, link);
	uint32_t tail = load_relaxed(&eq->tail);
	struct hw_eqe *eqe = &eq->entries[tail & (eq->count - 1)];

	assert(notifier->count > 0);
	eqe->id = notifier->id;
	eqe->epoch = notifier->epoch;
	store_release(&eqe->type_and_owner, notifier->types[0] | hw_owner_stamp(tail, eq->count));
	store_release(&eq->tail, tail + 1);
	memmove(notifier->types, notifier->types + 1, sizeof(notifier->types) - 1);
	if (--notifier->count == 0)
		list_remove(&notifier->link);
}

NOINLINE void nic_publish_events(struct nic_engine *engine)
{
	struct nic *nic = engine->nic;

	for (unsigned id = 0; id < HW_EQ_COUNT; id++) {
		struct nic_eq *eq = &nic->eqs[id];
		struct list *waiting = &engine->events[id];

		if (list_is_empty(waiting))
			continue;
		lock_acquire(&nic->eq_lock);
		while (!list_is_empty(waiting) && eq->tail - eq->head < eq->count)
			write_oldest(eq, waiting);
		lock_release(&nic->eq_lock);
		atomic_fetch_or(&nic->hw.interrupts, HW_INTERRUPT_EQ(id));
	}
}

bool nic_events_are_waiting(const struct nic_engine *engine)
{
	return !list_is_empty(&engine->events[HW_EQ_ERRORS]) ||
	       !list_is_empty(&engine->events[HW_EQ_COMPLETIONS]);
}
