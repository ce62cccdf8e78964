/* Writing the parts of a WQE, straight from the program's WR into the ring. */
#pragma once

#include "driver/queue.h"

static inline uint64_t drv_total_length(const struct ibv_sge *sges, uint32_t count)
{
	uint64_t length = 0;

	for (uint32_t i = 0; i < count; i++)
		length += sges[i].length;
	return length;
}

/* Returns how many SGEs it wrote. The device needs at least one, so an empty list gets a dummy. */
static inline uint8_t drv_write_sges(const struct hw_ring *ring, uint32_t position,
                                     const struct ibv_sge *sges, uint32_t count)
{
	if (count == 0) {
		*(struct hw_sge *)hw_ring_at(ring, position) = (struct hw_sge){ .address = 1 };
		return 1;
	}
	for (uint32_t i = 0; i < count; i++, position += (uint32_t)sizeof(struct hw_sge))
		*(struct hw_sge *)hw_ring_at(ring, position) = (struct hw_sge){
			.address = sges[i].addr,
			.key = sges[i].lkey,
			.length = sges[i].length,
		};
	return (uint8_t)count;
}

static inline void drv_write_inline(const struct hw_ring *ring, uint32_t position,
                                    const struct ibv_sge *sges, uint32_t count)
{
	for (uint32_t i = 0; i < count; position += sges[i++].length) {
		const uint8_t *data = (const uint8_t *)(uintptr_t)sges[i].addr;
		uint32_t run = hw_ring_run(ring, position, sges[i].length);

		if (run)
			memcpy(hw_ring_at(ring, position), data, run);
		if (run < sges[i].length)
			memcpy(ring->base, data + run, sges[i].length - run);
	}
}

/* Appends a WQE to a receive queue or a response buffer queue. */
static ALWAYS_INLINE void drv_write_receive(struct drv_ring *ring, const struct ibv_sge *sges,
                                            uint32_t count, uint32_t tag)
{
	struct hw_recv_wqe *wqe = hw_ring_at(&ring->memory, ring->position);
	uint8_t written =
		drv_write_sges(&ring->memory, ring->position + (uint32_t)sizeof(*wqe), sges, count);
	uint32_t bytes = drv_recv_wqe_bytes(written);

	*wqe = (struct hw_recv_wqe){
		.header = {
			.units = (uint8_t)(bytes / HW_UNIT),
			.sge_count = written,
			.length = (uint32_t)min_u64(drv_total_length(sges, count), UINT32_MAX),
		},
		.tag = tag,
	};
	ring->position += bytes;
}
