/*
 * Completion queue entries (CQEs). A CQE holds no wr_id: the driver finds that in its own record of
 * posted WRs, the shadow queue (see driver/queue.h).
 */
#pragma once

#include <stdatomic.h>

#include "hw/owner.h"
#include "hw/wqe.h"
#include "util/barrier.h"

enum hw_cqe_type {
	HW_CQE_NOP = 0,
	HW_CQE_DATAGRAM = 1, /* on an SQ: a UC or UD send is done; on an RQ: a UD receive */
	HW_CQE_DATAGRAM_IMM = 2,
	HW_CQE_SEND = 3, /* these four are RC and UC receives */
	HW_CQE_SEND_IMM = 4,
	HW_CQE_SEND_INVALIDATE = 5,
	HW_CQE_WRITE_IMM = 6,
	/*
	 * RC: every send that ends at or before `psn` is done. The device writes one once a
	 * signaled WQE is acknowledged, and otherwise every HW_PROGRESS_PSNS.
	 */
	HW_CQE_PROGRESS = 7,
	/* A signaled bind or invalidate is done, with every send before it. */
	HW_CQE_MEMORY_OP = 8,
	/*
	 * The oldest unfinished WQE of a queue has failed, and the device has stopped touching the
	 * QP's memory; on UC and UD a send error stops the send queue alone. The device writes one
	 * such CQE per failure.
	 */
	HW_CQE_ERROR = 34,
};

#define HW_PROGRESS_PSNS (1U << 22)

enum hw_network {
	HW_NETWORK_NONE = 0, /* InfiniBand, by LID alone */
	HW_NETWORK_IPV6 = 1,
	HW_NETWORK_IPV4 = 2,
	HW_NETWORK_GRH = 3, /* InfiniBand */
};

struct hw_cqe_body {
	uint8_t type;
	uint8_t network; /* UD receives */
	uint16_t vendor_error;
	uint32_t wqe; /* the WQE's unmasked position, or its tag on an SRQ; unused for RC sends */
	union {
		uint32_t psn; /* RC sends: the last one done, or any within the WQE that failed */
		uint16_t source_lid; /* UD receives on InfiniBand */
		uint32_t srq;        /* XRC receives */
	};
	uint32_t length;
	uint32_t immediate; /* host order; or the key that was invalidated */
	uint32_t source_qpn;
	uint32_t completions; /* how much this CQE counts against the CQ's limit */
};

/* The last word: queue id (24 bits; see wqe.h), is-SQ (1), reserved (4), owner (3; see owner.h). */
#define HW_CQE_IS_SQ (1U << 24)

/* Such a CQE belongs to the SRQ that it names, and may outlive its QP. */
static inline bool hw_cqe_is_of_xrc_srq(uint32_t queue)
{
	return (queue & (HW_CQE_IS_SQ | HW_SUBTYPE_MASK)) == HW_RQ_XRC;
}

struct hw_cqe {
	struct hw_cqe_body body;
	uint64_t time_ns; /* when it was written, if the CQ stamps the time */
	uint8_t reserved[20];
	atomic_uint queue_and_owner;
};

_Static_assert(sizeof(struct hw_cqe) == 64, "a CQE is one cache line");

/* Copies a CQE with a new owner stamp. Nobody may read the destination during the copy. */
static inline void hw_cqe_copy(struct hw_cqe *to, const struct hw_cqe *from, uint32_t owner_stamp)
{
	uint32_t queue = load_relaxed(&from->queue_and_owner) & ~HW_OWNER_MASK;

	to->body = from->body;
	to->time_ns = from->time_ns;
	store_relaxed(&to->queue_and_owner, queue | owner_stamp);
}
