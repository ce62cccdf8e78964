/*
 * Doorbells: one 64-bit store each, after the memory that it announces has been written. The driver
 * serialises the doorbells of any one queue.
 *
 * The low 24 bits are the queue's id. The high word is, for an SRQ, the producer position;
 * for a CQ or EQ, an index modulo 8 times the ring's size (see owner.h), with the arm bit on top.
 */
#pragma once

#include <stdatomic.h>

#include "hw/owner.h"

/* What hw_device's ring_send() takes. It is the device's, and lasts as long as its QP. */
struct hw_send_doorbell;

/*
 * A QP's doorbells. Each of its rings has a doorbell record: a word of the device's, in which the
 * driver stores the ring's producer position, with release order. The device reads a receive ring's
 * record when a message arrives, and the send rings' records when `send` is rung.
 */
struct hw_qp_doorbells {
	struct hw_send_doorbell *send;
	atomic_uint *requests;
	atomic_uint *memory_ops;
	atomic_uint *response_buffers;
	atomic_uint *receives;
};

/* Offsets in the doorbell page. */
enum hw_doorbell {
	HW_DOORBELL_SRQ = 0x410,
	/*
	 * Arming asks for one EQE once the entry at the index exists. The device drops a doorbell
	 * that repeats the last one's index and solicited bit, whatever its arm bit says.
	 */
	HW_DOORBELL_CQ = 0x800,
	HW_DOORBELL_EQ = 0xff8,
};

#define HW_DOORBELL_MAX_WQES 255U /* new receives that one doorbell can count */
#define HW_DOORBELL_SOLICITED (UINT64_C(1) << 24)
#define HW_DOORBELL_ARM (UINT64_C(1) << 63)

static inline uint64_t hw_work_doorbell(uint32_t id, uint32_t new_wqes, uint32_t producer)
{
	return id | (uint64_t)new_wqes << 24 | (uint64_t)producer << 32;
}

static inline uint64_t hw_index_doorbell(uint32_t id, uint32_t index, uint32_t entries)
{
	return id | (uint64_t)(index & (entries * HW_OWNER_LAPS - 1)) << 32;
}

static inline uint32_t hw_doorbell_id(uint64_t doorbell)
{
	return doorbell & 0xffffff;
}

static inline uint32_t hw_doorbell_new_wqes(uint64_t doorbell)
{
	return (doorbell >> 24) & HW_DOORBELL_MAX_WQES;
}

static inline uint32_t hw_doorbell_producer(uint64_t doorbell)
{
	return (uint32_t)(doorbell >> 32);
}

/* Expands the doorbell's truncated index to the full index that is nearest to `near`. */
static inline uint32_t hw_doorbell_index(uint64_t doorbell, uint32_t near, uint32_t entries)
{
	uint32_t span = entries * HW_OWNER_LAPS;
	uint32_t ahead = ((uint32_t)(doorbell >> 32) - near) & (span - 1);

	return ahead < span / 2 ? near + ahead : near + ahead - span;
}
