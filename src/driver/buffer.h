/* The memory of a ring, which a program may ask to supply itself. */
#pragma once

#include <infiniband/verbs.h>

enum drv_buffer_use {
	DRV_FOR_WORK_QUEUE = 1,
	DRV_FOR_CQ = 2,
};

/* As in ibv_alloc_parent_domain(3). Its functions are called with no lock held. */
struct drv_allocator {
	void *(*alloc)(struct ibv_pd *pd, void *context, size_t size, size_t alignment,
	               uint64_t use);
	void (*free)(struct ibv_pd *pd, void *context, void *memory, uint64_t use);
	struct ibv_pd *pd;
	void *context;
};

/* All zeroes holds nothing. */
struct drv_buffer {
	void *allocation;
	const struct drv_allocator *allocator; /* NULL if it is from the heap */
	enum drv_buffer_use use;
};

/* Returns memory that is aligned to a cache line, and for a CQ zeroed; or NULL. */
void *drv_buffer_alloc(struct drv_buffer *buffer, const struct drv_allocator *allocator,
                       size_t size, enum drv_buffer_use use);
void drv_buffer_free(struct drv_buffer *buffer);
