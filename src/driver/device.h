/*
 * The driver of one process's instance of the device. It completes every WR exactly once from its
 * own records, and checks everything that the device writes. Its users embed the driver's objects
 * in their own, and are notified through handlers.
 *
 * Functions return 0 or an errno unless they say otherwise, and all are thread-safe.
 *
 * The lock order is enum lock_rank, in util/lock.h. No two post locks or CQ locks are ever held
 * together. The driver holds no lock while it runs the device, but for the post lock at a doorbell.
 * While it issues a command it holds at most a QP's modify lock, or the lock of a queue that it is
 * resizing. Handlers run with no post, CQ or table lock held, so they may post and poll; they may
 * not create or destroy.
 */
#pragma once

#include "config/settings.h"
#include "driver/table.h"
#include "driver/work.h"
#include "fault/faults.h"
#include "hw/device.h"
#include "ib/rdma_abi.h"
#include "util/barrier.h"
#include "util/id_pool.h"
#include "util/lock.h"

struct drv_eq {
	struct hw_eqe *entries;
	uint32_t head;
};

/* A user of the driver that is notified of events that concern the whole device. */
struct drv_client {
	struct list link;
	/* `port` is 0 if the event is not about just one. */
	void (*on_event)(struct drv_client *client, enum ibv_event_type event, unsigned port);
};

struct drv_device {
	struct hw_device *hw;
	const struct device_spec *spec;
	struct faults *faults;
	bool strict; /* --strict: sizes are not rounded up, and a dead device flushes nothing */
	atomic_bool failed; /* the device is dead (see reset.h); never cleared */
	atomic_uint last_epoch;
	atomic_uint ah_count;
	atomic_size_t dm_bytes;         /* of device memory in use */
	atomic_uint gsi_qpn;            /* the GSI QP's number in the tables, or 0 */
	atomic_bool is_leaving;         /* removal has begun; never cleared */
	atomic_bool removal_awaits_gsi; /* removal must wait for the GSI QP's user */

	/*
	 * The holder drains the EQs, runs work items and handles the device's death. The data path
	 * only tries this lock, and never waits for it.
	 */
	struct ranked_lock service_lock;
	struct drv_eq eqs[HW_EQ_COUNT];

	struct ranked_lock list_lock; /* guards these */
	struct list qps;
	struct list cqs;
	struct list clients;
	struct id_pool pd_ids;

	struct ranked_lock table_lock; /* guards these, and every object's references */
	struct condition released;     /* a last reference was dropped, or a work item returned */
	struct id_table tables[DRV_TABLE_COUNT];
	struct list work;
	atomic_bool has_work;
};

/* `device` is zeroed. The arguments must outlive it. */
int drv_device_init(struct drv_device *device, struct hw_device *hw, const struct device_spec *spec,
                    struct faults *faults);
/* The device must have no objects or clients left, and the hardware must not run again. */
void drv_device_destroy(struct drv_device *device);

/* Fails with EIO on a device that has failed. */
int drv_client_add(struct drv_device *device, struct drv_client *client);
void drv_client_remove(struct drv_device *device, struct drv_client *client);

/* Handles interrupts and runs work items. Call it with no lock held, on the way out of a verb. */
void drv_service(struct drv_device *device);

/* Runs the device, and returns once all its events have been handled, by this thread or another. */
void drv_sync(struct drv_device *device);

/* A port of a device that has failed is down. */
void drv_query_port(struct drv_device *device, struct hw_port_status *status);

static inline bool drv_needs_service(struct drv_device *device)
{
	uint32_t interrupts = load_relaxed(&device->hw->interrupts);

	if (likely(!interrupts))
		return unlikely(load_relaxed(&device->has_work));
	if ((interrupts & HW_INTERRUPT_DEAD) &&
	    (device->failed || (device->is_leaving && device->removal_awaits_gsi)))
		interrupts &= ~HW_STICKY_INTERRUPTS;
	return interrupts || load_relaxed(&device->has_work);
}

/*
 * Runs these engines, a bit for each, on this thread, which holds no lock. Returns whether they had
 * work.
 */
static inline bool drv_progress(struct drv_device *device, uint32_t engines,
                                enum hw_progress_reason reason)
{
	bool worked = device->hw->progress(device->hw, engines, reason);

	if (drv_needs_service(device))
		drv_service(device);
	return worked;
}

/* Executes a command and handles the events that it caused. The caller holds no lock. */
static inline int drv_command(struct drv_device *device, struct hw_command *command)
{
	int error = device->hw->command(device->hw, command);

	drv_service(device);
	return error;
}

/* Posts to a failed device are refused. On a strict device they succeed and never complete. */
static inline bool drv_refuses_posts(const struct drv_device *device)
{
	return unlikely(load_relaxed(&device->failed)) && !device->strict;
}

/*
 * The size to grant: exactly what was asked for on a strict device, and otherwise the rounded size,
 * as far as the adapter's limit allows.
 */
static inline uint32_t drv_granted_size(const struct drv_device *device, enum adapter_limit limit,
                                        uint32_t asked, uint32_t rounded)
{
	uint32_t most = max_u32(asked, (uint32_t)device->spec->adapter.limits[limit]);

	return device->strict ? asked : min_u32(rounded, most);
}

static inline void drv_doorbell(struct drv_device *device, enum hw_doorbell offset, uint64_t value)
{
	device->hw->doorbell(device->hw, offset, value);
}

/* Ignores the result: a device that refuses a destroy is dead, and no longer touches memory. */
static inline void drv_destroy_in_device(struct drv_device *device, enum hw_opcode opcode,
                                         uint32_t id)
{
	struct hw_qp_status ignored;

	(void)drv_command(
		device, &(struct hw_command){ .opcode = opcode, .id = id, .qp_status = &ignored });
}
