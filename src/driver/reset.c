/* Flushes every queue and notifies the program when the device has died or been removed. */
#include "driver/reset.h"

#include <assert.h>

#include "driver/events.h"
#include "driver/flush.h"
#include "driver/gsi.h"

static void flush_everything(struct drv_device *device)
{
	list_for_each(node, &device->qps) {
		struct drv_qp *qp = container_of(node, struct drv_qp, link);

		drv_flush_start(&qp->sends);
		drv_flush_start(&qp->receives);
	}
	list_for_each(node, &device->cqs) {
		struct drv_cq *cq = container_of(node, struct drv_cq, link);

		if (drv_cq_may_have_completions(cq))
			drv_cq_notify(cq);
	}
}

/*
 * --strict does what hardware does: user-space drivers complete nothing, and the kernel only wakes
 * the threads that wait.
 */
static void abandon_cqs(struct drv_device *device)
{
	list_for_each(node, &device->cqs) {
		struct drv_cq *cq = container_of(node, struct drv_cq, link);

		if (cq->counters)
			cq->counters->is_abandoned = true;
		if (cq->on_event)
			cq->on_event(cq, IBV_EVENT_DEVICE_FATAL);
	}
}

void drv_handle_device_death(struct drv_device *device)
{
	assert(lock_is_held(&device->service_lock));
	assert(!device->failed);
	/* The list lock keeps every QP and CQ from being freed during the flush. */
	lock_acquire(&device->list_lock);
	/*
	 * Set the flag before taking each post lock, so that a racing post is either refused or
	 * flushed.
	 */
	device->failed = true;
	if (device->strict)
		abandon_cqs(device);
	else
		flush_everything(device);
	lock_release(&device->list_lock);
	/*
	 * Linux flushes the QPs of in-kernel users, so the GSI QP is flushed on a strict device
	 * too.
	 */
	drv_gsi_drain(device);
	drv_notify_clients(device, IBV_EVENT_DEVICE_FATAL, 0);
	drv_gsi_notify(device, DRV_GSI_DEVICE_GONE);
}
