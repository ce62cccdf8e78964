#include "driver/reset.h"

#include "driver/flush.h"

void drv_reset_flow(struct drv_device *device)
{
	/* Held throughout, so that no QP, CQ or client is freed under us. */
	pthread_mutex_lock(&device->list_lock);
	/* First the state, then each post lock: a racing post is either refused or flushed. */
	device->failed = true;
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
	list_for_each(node, &device->clients) {
		struct drv_client *client = container_of(node, struct drv_client, link);

		client->on_event(client, IBV_EVENT_DEVICE_FATAL);
	}
	pthread_mutex_unlock(&device->list_lock);
}
