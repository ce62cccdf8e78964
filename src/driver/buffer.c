/* Allocates and frees the memory of work queue and CQ rings. */
#include "driver/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "util/base.h"

/*
 * Aligns by hand, because calloc() zeroes a large ring without touching its pages and
 * aligned_alloc() cannot.
 */
static void *take_from_heap(struct drv_buffer *buffer, size_t size, enum drv_buffer_use use)
{
	char *memory = use == DRV_FOR_CQ ? calloc(1, size + CACHE_LINE) : malloc(size + CACHE_LINE);

	*buffer = (struct drv_buffer){ .allocation = memory };
	/* Round the address up to a cache line. */
	return memory ? memory + -(uintptr_t)memory % CACHE_LINE : NULL;
}

void *drv_buffer_alloc(struct drv_buffer *buffer, const struct drv_allocator *allocator,
                       size_t size, enum drv_buffer_use use)
{
	void *memory = allocator ? allocator->alloc(allocator->pd, allocator->context, size,
	                                            CACHE_LINE, use)
	                         : IBV_ALLOCATOR_USE_DEFAULT;

	if (memory == IBV_ALLOCATOR_USE_DEFAULT)
		return take_from_heap(buffer, size, use);
	*buffer = (struct drv_buffer){ .allocation = memory, .allocator = allocator, .use = use };
	if (memory && use == DRV_FOR_CQ)
		memset(memory, 0, size);
	return memory;
}

void drv_buffer_free(struct drv_buffer *buffer)
{
	const struct drv_allocator *allocator = buffer->allocator;

	if (!allocator)
		free(buffer->allocation);
	else if (buffer->allocation)
		allocator->free(allocator->pd, allocator->context, buffer->allocation, buffer->use);
}
