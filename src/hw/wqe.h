/*
 * Work queues. The driver writes entries (WQEs) into a ring and the device reads them.
 *
 * A position counts bytes from the ring's creation and is always a multiple of HW_UNIT. It runs
 * freely ("unmasked"), so it names one WQE and not one place in every lap. It is masked only to
 * address memory.
 *
 *   send:    hw_send_wqe | hw_address_vector (UD) or hw_atomic_operands | SGEs or inline data
 *   memory:  hw_send_wqe | hw_bind
 *   receive: hw_recv_wqe | SGEs
 *
 * SGEs and inline data may wrap at the ring's end; the other parts never do.
 */
#pragma once

#include <string.h>

#include "ib/gid.h"
#include "util/base.h"

enum {
	HW_UNIT = 32,
	HW_MIN_RING_BYTES = 4096,
};

/*
 * A QP's queues. The low two bits of a queue's id are its subtype, and the rest is the QP number.
 * Send-type and receive-type queues have separate id spaces. UC and UD QPs have subtype 0 alone.
 */
enum hw_subtype {
	HW_SQ_REQUESTS = 0,  /* the program's send WRs */
	HW_SQ_RESPONSES = 1, /* the responder's outgoing traffic; the driver never posts here */
	HW_SQ_MEMORY = 2,    /* binds and local invalidates; UC has this one too */
	HW_RQ_RECEIVES = 0,  /* the program's receive WRs */
	HW_RQ_RESPONSE_BUFFERS =
		1,     /* where the answers to READs and atomics go, one WQE for each */
	HW_RQ_XRC = 2, /* the receives that an XRC receive QP takes from its domain's SRQs */
};

#define HW_SUBTYPE_BITS 2
#define HW_SUBTYPE_MASK 3U
#define HW_ID_MASK 0xffffffU

struct hw_ring {
	uint8_t *base;
	uint32_t bytes; /* a power of two, at least HW_MIN_RING_BYTES */
};

enum hw_wqe_type {
	HW_WQE_UD_SEND = 0,
	HW_WQE_UD_SEND_IMM = 1,
	HW_WQE_SEND = 2,
	HW_WQE_SEND_IMM = 3,
	HW_WQE_SEND_INVALIDATE = 4,
	HW_WQE_WRITE = 5,
	HW_WQE_WRITE_IMM = 6,
	HW_WQE_READ = 7,
	HW_WQE_LOCAL_INVALIDATE = 10,
	HW_WQE_BIND = 11,
	HW_WQE_COMPARE_SWAP = 12,
	HW_WQE_FETCH_ADD = 13,
	HW_WQE_FLUSH = 14,
	HW_WQE_ATOMIC_WRITE = 15,
};

struct hw_wqe_header {
	uint8_t units;
	/* On a send queue, 0 means that `length` bytes of inline data replace the SGEs. */
	uint8_t sge_count;
	/*
	 * If not 0, a fault tag: a fault rule has picked this WR, and the device fires the rule
	 * before starting the WQE.
	 */
	uint16_t tag;
	uint32_t length; /* of the whole message */
};

struct hw_send_wqe {
	struct hw_wqe_header header;
	uint32_t type : 5;
	uint32_t fence : 1;
	uint32_t signaled : 1;
	uint32_t solicited : 1;
	uint32_t psn : 24; /* RC: the first PSN of the message */
	union {
		uint32_t remote_qpn;  /* UD */
		uint32_t remote_srqn; /* XRC */
		/* Memory operations: the position of the next WQE on the request queue. */
		uint32_t before_request;
		uint32_t flush_length; /* of the range; the message itself is empty */
	};
	uint64_t remote_address;
	uint32_t key;       /* the rkey, or on UD the Q_Key */
	uint32_t immediate; /* or the key for the peer to invalidate, or a FLUSH's FETH */
};

struct hw_address_vector {
	struct gid dgid;
	uint32_t pd;
	uint32_t flow_label;
	uint8_t sgid_index;
	uint8_t hop_limit;
	uint8_t traffic_class;
	uint8_t reserved[5];
};

struct hw_atomic_operands {
	uint64_t swap_or_add;
	uint64_t compare;
};

struct hw_bind {
	uint64_t address;
	uint64_t length;
	uint32_t region_key;
	uint32_t new_key;
	uint32_t access;
};

struct hw_recv_wqe {
	struct hw_wqe_header header;
	uint32_t tag; /* on an SRQ, where completions come in any order: the CQE repeats it */
	uint32_t reserved;
};

struct hw_sge {
	uint64_t address;
	uint32_t key;
	uint32_t length;
};

_Static_assert(sizeof(struct hw_send_wqe) == HW_UNIT, "the fixed part of a send is one unit");
_Static_assert(sizeof(struct hw_address_vector) == HW_UNIT, "an address vector is one unit");
_Static_assert(sizeof(struct hw_recv_wqe) == 16 && sizeof(struct hw_sge) == 16, "SGEs never split");

static inline void *hw_ring_at(const struct hw_ring *ring, uint32_t position)
{
	return ring->base + (position & (ring->bytes - 1));
}

/* How many of `length` bytes at `position` lie before the ring's end. */
static inline uint32_t hw_ring_run(const struct hw_ring *ring, uint32_t position, uint32_t length)
{
	return min_u32(length, ring->bytes - (position & (ring->bytes - 1)));
}

static inline uint32_t hw_wqe_bytes(const struct hw_wqe_header *header)
{
	return (uint32_t)header->units * HW_UNIT;
}

static inline bool hw_wqe_is_datagram(unsigned type)
{
	return type == HW_WQE_UD_SEND || type == HW_WQE_UD_SEND_IMM;
}

static inline bool hw_wqe_is_send(unsigned type)
{
	return type <= HW_WQE_SEND_INVALIDATE;
}

static inline bool hw_wqe_is_memory_op(unsigned type)
{
	return type == HW_WQE_LOCAL_INVALIDATE || type == HW_WQE_BIND;
}

static inline bool hw_wqe_is_atomic(unsigned type)
{
	return type == HW_WQE_COMPARE_SWAP || type == HW_WQE_FETCH_ADD;
}

/*
 * Whether the peer responds with data. If so, the SGEs are in a WQE on the response buffer queue.
 */
static inline bool hw_wqe_has_response_data(unsigned type)
{
	return type == HW_WQE_READ || hw_wqe_is_atomic(type);
}

/* Whether the peer answers with a READ response that has no data. */
static inline bool hw_wqe_has_empty_response(unsigned type)
{
	return type == HW_WQE_FLUSH || type == HW_WQE_ATOMIC_WRITE;
}

/* Whether an ACK cannot complete it. Such WQEs count against the initiator depth. */
static inline bool hw_wqe_needs_response(unsigned type)
{
	return hw_wqe_has_response_data(type) || hw_wqe_has_empty_response(type);
}

/* Where the SGEs or the inline data of a send WQE start. */
static inline uint32_t hw_send_data_offset(unsigned type)
{
	return hw_wqe_is_datagram(type) || hw_wqe_is_atomic(type) || type == HW_WQE_BIND
	               ? 2 * HW_UNIT
	               : HW_UNIT;
}
