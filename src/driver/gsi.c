/* Creates and drains the GSI QP, and runs the steps of device removal. See gsi.h. */
#include "driver/gsi.h"

#include "driver/flush.h"
#include "driver/reset.h"

static int move_to(struct drv_gsi *gsi, enum ibv_qp_state state, uint32_t mask)
{
	struct ibv_qp_attr attr = { .qp_state = state, .port_num = HW_PORT, .qkey = GSI_QKEY };

	return drv_qp_modify(&gsi->qp, &attr, IBV_QP_STATE | mask);
}

int drv_gsi_create(struct drv_pd *pd, struct drv_gsi *gsi, struct drv_qp_init *init)
{
	gsi->qp.is_gsi = true;

	int error = drv_qp_create(pd, &gsi->qp, init);

	if (error)
		return error;
	/*
	 * Set `gsi_qpn` before the moves, so that a concurrent removal finds this QP. If one has
	 * looked already, the device has stopped and the moves fail.
	 */
	pd->device->gsi_qpn = gsi->qp.qpn;
	pd->device->removal_awaits_gsi = true;
	error = move_to(gsi, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	if (!error)
		error = move_to(gsi, IBV_QPS_RTR, 0);
	if (!error)
		error = move_to(gsi, IBV_QPS_RTS, IBV_QP_SQ_PSN);
	if (error)
		drv_gsi_destroy(gsi);
	return error;
}

void drv_gsi_destroy(struct drv_gsi *gsi)
{
	gsi->qp.device->gsi_qpn = 0;
	drv_qp_destroy(&gsi->qp);
	drv_gsi_release(gsi);
}

int drv_gsi_recover(struct drv_gsi *gsi)
{
	return move_to(gsi, IBV_QPS_RTS, 0);
}

/*
 * Returns the GSI QP with a reference, or NULL. It is QP 1 only on the wire, and has an ordinary
 * number in the table. No QP has number 0.
 */
static struct drv_gsi *get_gsi(struct drv_device *device)
{
	struct drv_object *object =
		drv_table_get(device, DRV_QPS, device->gsi_qpn >> HW_SUBTYPE_BITS);

	return object ? container_of(object, struct drv_gsi, qp.object) : NULL;
}

void drv_gsi_drain(struct drv_device *device)
{
	struct drv_gsi *gsi = get_gsi(device);

	if (!gsi)
		return;
	if (drv_flush_start(&gsi->qp.sends))
		drv_cq_notify(gsi->qp.sends.cq);
	drv_object_put(device, &gsi->qp.object);
}

void drv_gsi_notify(struct drv_device *device, enum drv_gsi_notice notice)
{
	struct drv_gsi *gsi = get_gsi(device);

	if (!gsi)
		return;
	gsi->on_notice(gsi, notice);
	drv_object_put(device, &gsi->qp.object);
}

void drv_gsi_release(struct drv_gsi *gsi)
{
	gsi->qp.device->removal_awaits_gsi = false;
	drv_service(gsi->qp.device);
}

void drv_advance_removal(struct drv_device *device)
{
	if (!atomic_exchange(&device->is_leaving, true)) {
		drv_gsi_drain(device);
		drv_gsi_notify(device, DRV_GSI_RELEASE);
	}
	if (!device->removal_awaits_gsi)
		drv_handle_device_death(device);
}
