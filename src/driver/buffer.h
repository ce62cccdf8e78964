/* Allocates the memory of a ring, from the heap or from an allocator that the program supplies. */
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

/* A zeroed struct holds no memory, and is safe to free. */
struct drv_buffer {
	void *allocation;
	const struct drv_allocator *allocator; /* NULL if it is from the heap */
	enum drv_buffer_use use;
};

/* Returns memory that is aligned to a cache line, and for a CQ zeroed; or NULL. */
void *drv_buffer_alloc(struct drv_buffer *buffer, const struct drv_allocator *allocator,
                       size_t size, enum drv_buffer_use use);
void drv_buffer_free(struct drv_buffer *buffer);
