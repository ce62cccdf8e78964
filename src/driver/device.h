/*
 * The driver of one function. It keeps the promise from its own records and trusts nothing that the
 * device writes. Its users embed its objects in their own, and hear from it through handlers.
 *
 * Functions return 0 or an errno unless they say otherwise, and all are thread-safe.
 *
 * Lock order:
 *   modify_lock (QP) > list_lock > post_lock (queue) > CQ lock > table_lock or SRQ lock
 *
 * No two post locks or CQ locks are ever held together. The device runs with no driver lock
 * held, and takes commands under modify_lock at most, or the lock of a queue that is resized.
 * Handlers run with no post, CQ or table lock held, so they may post and poll; they may not create
 * or destroy.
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

/* Hears of events that concern the whole device. */
struct drv_client {
	struct list link;
	void (*on_event)(struct drv_client *client, enum ibv_event_type event);
};

struct drv_device {
	struct hw_device *hw;
	const struct device_spec *spec;
	struct faults *faults;
	bool strict; /* as unkind as hardware may be: exact sizes, and no flush when it dies */
	atomic_bool failed; /* for good: the reset flow has begun */
	atomic_uint last_epoch;
	atomic_uint ah_count;
	atomic_uint gsi_qpn;    /* the GSI QP's number in the tables, or 0 */
	atomic_bool is_leaving; /* for good: removal has begun */
	atomic_bool is_held;    /* by the GSI QP's user, for whom removal waits */

	/* The data path only tries it. Its holder drains the EQs, runs work items and does the
	 * reset flow. */
	struct ranked_lock service_lock;
	struct drv_eq eqs[HW_EQ_COUNT];

	struct ranked_lock list_lock; /* guards these */
	struct list qps;
	struct list cqs;
	struct list clients;
	struct id_pool pd_ids;

	struct ranked_lock table_lock; /* guards these, and every object's references */
	pthread_cond_t released;       /* a last reference was dropped, or a work item returned */
	struct id_table tables[DRV_TABLE_COUNT];
	struct list work;
	atomic_bool has_work;
};

/* `device` is zeroed. The arguments must outlive it. */
int drv_device_init(struct drv_device *device, struct hw_device *hw, const struct device_spec *spec,
                    struct faults *faults);
/* It has no objects or clients left, and the hardware will not run again. */
void drv_device_destroy(struct drv_device *device);

/* Fails with EIO on a device that has failed. */
int drv_client_add(struct drv_device *device, struct drv_client *client);
void drv_client_remove(struct drv_device *device, struct drv_client *client);

/* Handles interrupts and runs work items. Call it with no lock held, on the way out of a verb. */
void drv_service(struct drv_device *device);

/* Runs the device, and returns once all that it has to say has been heard, on whichever thread. */
void drv_sync(struct drv_device *device);

/* A port of a device that has failed is down. */
void drv_query_port(struct drv_device *device, struct hw_port_status *status);

static inline bool drv_needs_service(struct drv_device *device)
{
	uint32_t interrupts = load_relaxed(&device->hw->interrupts);

	if (unlikely(interrupts & HW_INTERRUPT_DEAD) &&
	    (device->failed || (device->is_leaving && device->is_held)))
		interrupts &= ~HW_STICKY_INTERRUPTS;
	return interrupts || load_relaxed(&device->has_work);
}

/* Lends the device this thread, which holds no lock. Returns whether the device had work. */
static inline bool drv_progress(struct drv_device *device, enum hw_progress_reason reason)
{
	bool worked = device->hw->progress(device->hw, reason);

	if (drv_needs_service(device))
		drv_service(device);
	return worked;
}

static inline void drv_progress_after_post(struct drv_device *device, uint32_t qpn)
{
	device->hw->after_post(device->hw, qpn);
	if (drv_needs_service(device))
		drv_service(device);
}

/* For a caller that holds no lock. */
static inline int drv_command(struct drv_device *device, struct hw_command *command)
{
	int error = device->hw->command(device->hw, command);

	drv_service(device);
	return error;
}

/* On a strict device a post still succeeds, and nothing comes of it. */
static inline bool drv_refuses_posts(const struct drv_device *device)
{
	return unlikely(load_relaxed(&device->failed)) && !device->strict;
}

/* What was asked for, or if the device is not strict, what it has room for anyway. */
static inline uint32_t drv_size(const struct drv_device *device, uint32_t asked, uint32_t rounded)
{
	return device->strict ? asked : rounded;
}

static inline void drv_doorbell(struct drv_device *device, enum hw_doorbell offset, uint64_t value)
{
	device->hw->doorbell(device->hw, offset, value);
}

/* Teardown needs nothing from the device: one that refuses is dead, and touches nothing. */
static inline void drv_destroy_in_device(struct drv_device *device, enum hw_opcode opcode,
                                         uint32_t id)
{
	struct hw_qp_status ignored;

	(void)drv_command(
		device, &(struct hw_command){ .opcode = opcode, .id = id, .qp_status = &ignored });
}
