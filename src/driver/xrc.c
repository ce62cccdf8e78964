/* XRC domains, and the completions of XRC SRQs. See xrc.h. */
#include "driver/xrc.h"

int drv_xrcd_create(struct drv_device *device, struct drv_xrcd *xrcd, unsigned engine)
{
	int error = drv_pd_create(device, &xrcd->pd);

	if (error)
		return error;
	xrcd->cq.engine = engine;
	error = drv_cq_create(device, &xrcd->cq, 1);
	if (error)
		(void)drv_pd_destroy(&xrcd->pd);
	return error;
}

void drv_xrcd_destroy(struct drv_xrcd *xrcd)
{
	assert(!xrcd->cq.users && !xrcd->pd.users);
	(void)drv_cq_destroy(&xrcd->cq);
	(void)drv_pd_destroy(&xrcd->pd);
}

int drv_xrc_qp_create(struct drv_xrcd *xrcd, struct drv_qp *qp)
{
	struct drv_qp_init init = { .type = IBV_QPT_XRC_RECV,
		                    .send_cq = &xrcd->cq,
		                    .recv_cq = &xrcd->cq };
	int error = drv_qp_create(&xrcd->pd, qp, &init);

	qp->cap = (struct ibv_qp_cap){ 0 };
	return error;
}

void drv_xrc_init_handle(struct drv_qp *handle, const struct drv_qp *qp)
{
	handle->device = qp->device;
	handle->pd = qp->pd;
	handle->qpn = qp->qpn;
	handle->serial = qp->serial;
	handle->type = qp->type;
	handle->sends.qp = handle->receives.qp = handle;
	handle->sends.cq = handle->receives.cq = qp->sends.cq;
	ranked_lock_init(&handle->sends.post_lock, RANK_POST);
	ranked_lock_init(&handle->receives.post_lock, RANK_POST);
	ranked_lock_init(&handle->modify_lock, RANK_QP_MODIFY);
}

void drv_xrc_flush_receive(struct drv_qp *qp, const struct hw_qp_status *status)
{
	struct drv_object *object = drv_table_get(qp->device, DRV_SRQS, status->receive_srq);

	if (!object)
		return;

	struct drv_srq *srq = container_of(object, struct drv_srq, object);

	if (srq->xrcd && drv_srq_mark_for_flush(srq, status->receive_tag, qp->qpn)) {
		lock_acquire(&srq->cq->lock);
		list_append(&srq->cq->flushing_srqs, &srq->flush_link);
		drv_cq_update_backlog(srq->cq);
		lock_release(&srq->cq->lock);
		drv_cq_notify(srq->cq);
	}
	drv_object_put(qp->device, object);
}

/* The SRQ cannot be freed while we hold its CQ's lock, because its destroy takes that lock. */
static struct drv_srq *find_srq(struct drv_cq *cq, uint32_t id)
{
	lock_acquire(&cq->device->table_lock);

	struct drv_object *object = id_table_find(&cq->device->tables[DRV_SRQS], id);
	struct drv_srq *srq = object ? container_of(object, struct drv_srq, object) : NULL;

	if (srq && srq->cq != cq)
		srq = NULL;
	lock_release(&cq->device->table_lock);
	return srq;
}

static struct ibv_wc *retire(struct drv_srq *srq, uint32_t tag, uint32_t qpn, uint16_t vendor_error,
                             struct wc_array *wcs)
{
	struct ibv_wc wc = { .opcode = IBV_WC_RECV, .qp_num = qpn, .vendor_err = vendor_error };

	if (!drv_srq_retire(srq, tag, drv_outcome_of(vendor_error, true), &wc.wr_id))
		return NULL;
	if (vendor_error) {
		wc.status = drv_status_of(vendor_error, IBV_WC_RECV);
		drv_explain_failed_wr(&wc);
	}
	*wcs->next = wc;
	return wcs->next++;
}

struct ibv_wc *drv_xrc_retire(struct drv_cq *cq, uint32_t qpn, const struct hw_cqe_body *cqe,
                              uint16_t vendor_error, struct wc_array *wcs)
{
	struct drv_srq *srq = find_srq(cq, cqe->srq);

	return srq ? retire(srq, cqe->wqe, qpn, vendor_error, wcs) : NULL;
}

void drv_xrc_flush_into(struct drv_cq *cq, struct wc_array *wcs)
{
	while (!list_is_empty(&cq->flushing_srqs)) {
		struct drv_srq *srq =
			container_of(cq->flushing_srqs.next, struct drv_srq, flush_link);
		struct srq_slot slot;

		if (!drv_srq_find_marked(srq, &slot))
			list_remove(&srq->flush_link);
		else if (wc_array_is_full(wcs))
			return;
		else
			retire(srq, slot.tag, slot.flushed_by, HW_ERR_SW_FLUSHED, wcs);
	}
}

/* The SRQ keeps its number until after the purge, which could otherwise drop a new SRQ's CQEs. */
void drv_xrc_detach_srq(struct drv_srq *srq)
{
	struct drv_cq *cq = srq->cq;

	drv_destroy_in_device(cq->device, HW_DETACH_SRQ, srq->id);
	lock_acquire(&cq->lock);
	drv_cq_purge_xrc_srq(cq, srq);
	list_remove(&srq->flush_link);
	drv_cq_update_backlog(cq);
	lock_release(&cq->lock);
}
