/* Protection domains, and the memory regions and address handles that belong to them. */
#pragma once

#include "driver/buffer.h"
#include "driver/device.h"
#include "driver/device_memory.h"

struct drv_pd {
	struct drv_device *device;
	uint32_t id;
	atomic_uint users;
	struct drv_pd *base;                   /* in an alias, the PD that it stands for */
	const struct drv_allocator *allocator; /* for its queues' rings; may be NULL */
};

struct drv_mr {
	struct drv_pd *pd;
	uint32_t key;               /* both lkey and rkey */
	struct hw_create_mr extent; /* the region as the device knows it */
	bool is_revoked;
	struct drv_dm *dm;          /* NULL for a region of the program's memory */
	struct check_region *check; /* NULL without --check */
};

/*
 * An address handle. A UD WR points to `ibv`. Posting copies the vector, so the handle can be
 * destroyed at any time.
 */
struct drv_ah {
	struct ibv_ah ibv;
	struct drv_pd *pd;
	struct hw_address_vector vector;
};

int drv_pd_create(struct drv_device *device, struct drv_pd *pd);
/*
 * Creates a parent domain, which the device treats as the same PD as `base`. `allocator` may be
 * NULL, and must outlive the alias.
 */
void drv_pd_create_alias(struct drv_pd *base, struct drv_pd *alias,
                         const struct drv_allocator *allocator);
int drv_pd_destroy(struct drv_pd *pd); /* EBUSY */

/*
 * `iova` is the address by which peers and SGEs name the region's first byte. Fails with EFAULT if
 * the memory is not mapped for that access, unless it is paged on demand.
 */
int drv_mr_create(struct drv_pd *pd, struct drv_mr *mr, void *address, size_t length, uint64_t iova,
                  uint32_t access);
/* The region is zero-based, and keeps `dm` busy. */
int drv_mr_create_in_dm(struct drv_pd *pd, struct drv_mr *mr, struct drv_dm *dm, uint64_t offset,
                        size_t length, uint32_t access);
/*
 * Re-registers the region in one step, and keeps its key. With a NULL `address` the region keeps
 * its pages. A failure changes nothing. Fails with EBUSY while a window is bound to the region.
 */
int drv_mr_modify(struct drv_pd *pd, struct drv_mr *mr, void *address, size_t length, uint64_t iova,
                  uint32_t access);
/* A window starts unbound. It is bound by a WR, and destroyed like a region. */
int drv_mw_create(struct drv_pd *pd, struct drv_mr *mw, enum ibv_mw_type type);
/*
 * Once it returns 0, the device never touches that memory through this key. Fails with EBUSY while
 * a window is bound to the region.
 */
int drv_mr_destroy(struct drv_mr *mr);
/*
 * Removes the key from the device ahead of drv_mr_destroy(), and takes no driver lock. Fails with
 * EBUSY, or with EDEADLK: see HW_REVOKE_MR.
 */
int drv_mr_revoke(struct drv_mr *mr);

struct drv_prefetch {
	bool faults;
	bool writes;
	bool is_synchronous; /* only then is a missing page an error */
};

/* Faults in a range of an on-demand region, with no lock held. Fails as ibv_advise_mr() does. */
int drv_mr_prefetch(struct drv_pd *pd, const struct ibv_sge *sge, struct drv_prefetch how);

int drv_ah_create(struct drv_pd *pd, struct drv_ah *ah, const struct ibv_ah_attr *attr);
void drv_ah_destroy(struct drv_ah *ah);

/*
 * Checks an address and converts it to a route. The device routes by GID, so an address with only a
 * LID gets a GID made from that LID.
 */
int drv_find_route(struct drv_device *device, const struct ibv_ah_attr *attr,
                   struct ibv_global_route *route);
