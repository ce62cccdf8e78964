/*
 * An RDMA FLUSH as a WR. struct ibv_send_wr has no members for one, so only ibv_wr_flush() can post
 * it. That borrows the members of an atomic, and marks the WR with a flag that programs do not
 * have.
 */
#pragma once

#include "ib/feth.h"

#define DRV_SEND_IS_FLUSH (1U << 31)

struct drv_flush_request {
	uint64_t address;
	uint64_t length;
	uint32_t rkey;
	uint8_t types;
	uint8_t level;
};

static inline void drv_wr_set_flush(struct ibv_send_wr *wr, struct drv_flush_request flush)
{
	wr->opcode = IBV_WR_FLUSH;
	wr->send_flags |= DRV_SEND_IS_FLUSH;
	wr->wr.atomic.remote_addr = flush.address;
	wr->wr.atomic.rkey = flush.rkey;
	wr->wr.atomic.compare_add = flush.length;
	wr->wr.atomic.swap = (uint64_t)flush.level << 8 | flush.types;
}

static inline struct drv_flush_request drv_wr_get_flush(const struct ibv_send_wr *wr)
{
	return (struct drv_flush_request){
		.address = wr->wr.atomic.remote_addr,
		.length = wr->wr.atomic.compare_add,
		.rkey = wr->wr.atomic.rkey,
		.types = (uint8_t)wr->wr.atomic.swap,
		.level = (uint8_t)(wr->wr.atomic.swap >> 8),
	};
}
