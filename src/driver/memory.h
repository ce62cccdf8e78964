/* Protection domains, and the memory regions and address handles that belong to them. */
#pragma once

#include "driver/buffer.h"
#include "driver/device.h"

struct drv_pd {
	struct drv_device *device;
	uint32_t id;
	atomic_uint users;
	struct drv_pd *base;                   /* of an alias */
	const struct drv_allocator *allocator; /* for its queues' rings; may be NULL */
};

struct drv_mr {
	struct drv_pd *pd;
	uint32_t key;               /* both lkey and rkey */
	struct hw_create_mr extent; /* as the device has it */
	bool is_revoked;
	struct check_region *check; /* NULL without --check */
};

/* A UD WR names the public part. Posting copies the vector, so the handle may go at any time. */
struct drv_ah {
	struct ibv_ah ibv;
	struct drv_pd *pd;
	struct hw_address_vector vector;
};

int drv_pd_create(struct drv_device *device, struct drv_pd *pd);
/* To the device the two are one domain. `allocator` may be NULL, and must outlive the alias. */
void drv_pd_create_alias(struct drv_pd *base, struct drv_pd *alias,
                         const struct drv_allocator *allocator);
int drv_pd_destroy(struct drv_pd *pd); /* EBUSY */

/* Peers and SGEs name the region's first byte `iova`. EFAULT if the memory does not allow it. */
int drv_mr_create(struct drv_pd *pd, struct drv_mr *mr, void *address, size_t length, uint64_t iova,
                  uint32_t access);
/*
 * Makes it the region that those arguments would create, in one step and under the same key. With
 * a NULL `address` it stays on its pages. A failure changes nothing. EBUSY under a window.
 */
int drv_mr_modify(struct drv_pd *pd, struct drv_mr *mr, void *address, size_t length, uint64_t iova,
                  uint32_t access);
/* A window starts unbound. It is bound by a WR, and destroyed like a region. */
int drv_mw_create(struct drv_pd *pd, struct drv_mr *mw, enum ibv_mw_type type);
/* Once it returns 0, the device never touches that memory through this key. EBUSY under a window.
 */
int drv_mr_destroy(struct drv_mr *mr);
/* The device's half of that, which takes no driver lock. EBUSY, or EDEADLK: see HW_REVOKE_MR. */
int drv_mr_revoke(struct drv_mr *mr);

int drv_ah_create(struct drv_pd *pd, struct drv_ah *ah, const struct ibv_ah_attr *attr);
void drv_ah_destroy(struct drv_ah *ah);

/* Checks an address, and gives its route as the device takes it: by GID, even for a bare LID. */
int drv_find_route(const struct drv_device *device, const struct ibv_ah_attr *attr,
                   struct ibv_global_route *route);
