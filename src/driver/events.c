/*
 * The driver's interrupt handler: drains the EQs, and passes each event to the object that it
 * names.
 */
#include "driver/events.h"

#include <errno.h>
#include <stdlib.h>

#include "driver/gsi.h"
#include "driver/qp_error.h"
#include "driver/reset.h"
#include "driver/srq.h"

enum {
	EQ_ENTRIES = 1024,
	EQES_PER_PASS = 5, /* so that one busy EQ does not hold up the other */
};

int drv_events_start(struct drv_device *device)
{
	for (uint32_t id = 0; id < HW_EQ_COUNT; id++) {
		struct drv_eq *eq = &device->eqs[id];

		eq->head = EQ_ENTRIES;
		eq->entries = calloc(EQ_ENTRIES, sizeof(*eq->entries));
		if (!eq->entries)
			return ENOMEM;

		struct hw_command command = {
			.opcode = HW_CREATE_EQ,
			.id = id,
			.create_eq = { .entries = eq->entries, .count = EQ_ENTRIES },
		};
		int error = device->hw->command(device->hw, &command);

		if (error)
			return error;
	}
	return 0;
}

void drv_notify_clients(struct drv_device *device, enum ibv_event_type event, unsigned port)
{
	lock_acquire(&device->list_lock);
	list_for_each(node, &device->clients) {
		struct drv_client *client = container_of(node, struct drv_client, link);

		if (!device->failed || event == IBV_EVENT_DEVICE_FATAL)
			client->on_event(client, event, port);
	}
	lock_release(&device->list_lock);
}

static void on_qp_event(struct drv_qp *qp, enum hw_eqe_type type, uint32_t epoch)
{
	/* The event is stale: the QP has been reset or has recovered since. */
	if (epoch != qp->epoch)
		return;
	if (type == HW_EQE_QP_DRAINED)
		drv_qp_raise(qp, IBV_EVENT_SQ_DRAINED);
	else if (type == HW_EQE_QP_ESTABLISHED)
		drv_qp_raise(qp, IBV_EVENT_COMM_EST);
	else if (type == HW_EQE_QP_ACCESS_ERROR)
		drv_qp_schedule_error(qp, epoch, IBV_EVENT_QP_ACCESS_ERR);
	else if (type == HW_EQE_QP_REQUEST_ERROR)
		drv_qp_schedule_error(qp, epoch, IBV_EVENT_QP_REQ_ERR);
	else
		drv_qp_schedule_error(qp, epoch,
		                      type == HW_EQE_QP_FATAL ? IBV_EVENT_QP_FATAL : DRV_NO_EVENT);
}

static void on_cq_event(struct drv_cq *cq, enum hw_eqe_type type)
{
	if (type == HW_EQE_COMPLETION) {
		drv_cq_notify(cq);
		return;
	}
	cq->is_unusable = cq->device->strict;
	if (cq->on_event)
		cq->on_event(cq, IBV_EVENT_CQ_ERR);
}

static void on_srq_event(struct drv_srq *srq, enum hw_eqe_type type)
{
	if (srq->on_event)
		srq->on_event(srq, type == HW_EQE_SRQ_ERROR ? IBV_EVENT_SRQ_ERR
		                                            : IBV_EVENT_SRQ_LIMIT_REACHED);
}

/* An event of an unknown type, or for an object that is gone, is ignored. */
static void dispatch(struct drv_device *device, enum hw_eqe_type type, uint32_t id, uint32_t epoch)
{
	struct drv_object *object = NULL;

	switch (type) {
	case HW_EQE_COMPLETION:
	case HW_EQE_CQ_ERROR:
		object = drv_table_get(device, DRV_CQS, id);
		if (object)
			on_cq_event(container_of(object, struct drv_cq, object), type);
		break;
	case HW_EQE_PORT_DOWN:
	case HW_EQE_PORT_ACTIVE:
		drv_notify_clients(
			device,
			type == HW_EQE_PORT_DOWN ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE, id);
		break;
	case HW_EQE_GID_CHANGE:
		drv_notify_clients(device, IBV_EVENT_GID_CHANGE, 0);
		drv_gsi_notify(device, DRV_GSI_GID_CHANGE);
		break;
	case HW_EQE_NEIGHBOR_UPDATE:
		drv_gsi_notify(device, DRV_GSI_NEIGHBOR_UPDATE);
		break;
	case HW_EQE_PEER_LEFT:
		drv_gsi_notify(device, DRV_GSI_PEER_LEFT);
		break;
	case HW_EQE_SRQ_LIMIT:
	case HW_EQE_SRQ_ERROR:
		object = drv_table_get(device, DRV_SRQS, id);
		if (object)
			on_srq_event(container_of(object, struct drv_srq, object), type);
		break;
	case HW_EQE_QP_FATAL:
	case HW_EQE_QP_ACCESS_ERROR:
	case HW_EQE_QP_REQUEST_ERROR:
	case HW_EQE_QP_STOPPED:
	case HW_EQE_QP_DRAINED:
	case HW_EQE_QP_ESTABLISHED:
		object = drv_table_get(device, DRV_QPS, id >> HW_SUBTYPE_BITS);
		if (object)
			on_qp_event(container_of(object, struct drv_qp, object), type, epoch);
		break;
	}
	if (object)
		drv_object_put(device, object);
}

/* Handles a few EQEs and rearms the EQ. The device interrupts again if entries are left. */
static void drain(struct drv_device *device, uint32_t id)
{
	struct drv_eq *eq = &device->eqs[id];
	unsigned handled = 0;

	for (; handled < EQES_PER_PASS; handled++, eq->head++) {
		struct hw_eqe *eqe = &eq->entries[eq->head % EQ_ENTRIES];
		uint32_t word = load_acquire(&eqe->type_and_owner);

		if (hw_entry_state(word, eq->head, EQ_ENTRIES) != HW_ENTRY_NEW)
			break;
		/* Ignore an EQE that is on the wrong EQ for its type. */
		if (((word & HW_EQE_TYPE_MASK) == HW_EQE_COMPLETION) == (id == HW_EQ_COMPLETIONS))
			dispatch(device, word & HW_EQE_TYPE_MASK, eqe->id, eqe->epoch);
	}
	if (handled)
		drv_doorbell(device, HW_DOORBELL_EQ,
		             hw_index_doorbell(id, eq->head, EQ_ENTRIES) | HW_DOORBELL_ARM);
}

static void service_once(struct drv_device *device)
{
	/* Clear every bit but DEAD and REMOVED, which stay set. */
	uint32_t interrupts = atomic_fetch_and(&device->hw->interrupts, HW_STICKY_INTERRUPTS);

	for (uint32_t id = 0; id < HW_EQ_COUNT; id++)
		if (interrupts & HW_INTERRUPT_EQ(id))
			drain(device, id);
	drv_work_run_all(device);
	/* Events from before the device died are handled before its death is. */
	if (interrupts == HW_INTERRUPT_DEAD && !device->failed)
		drv_handle_device_death(device);
	else if (interrupts == HW_STICKY_INTERRUPTS && !device->failed)
		drv_advance_removal(device);
}

/*
 * A thread that finds the lock taken returns at once, because the holder checks again after
 * unlocking.
 */
NOINLINE void drv_service(struct drv_device *device)
{
	while (drv_needs_service(device) && lock_try_acquire(&device->service_lock)) {
		service_once(device);
		lock_release(&device->service_lock);
		store_load_fence_after_lock();
	}
}

void drv_sync(struct drv_device *device)
{
	do {
		device->hw->progress(device->hw, HW_ALL_ENGINES, HW_IN_BACKGROUND);
		lock_acquire(&device->service_lock);
		service_once(device);
		lock_release(&device->service_lock);
		store_load_fence_after_lock();
	} while (drv_needs_service(device));
}
