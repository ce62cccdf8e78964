/* ATOMIC WRITE and FLUSH, as a program that is built on a newer rdma-core calls them. */
#pragma once

#include <infiniband/verbs.h>

enum {
	WITH_FLUSH = 1 << 11,
	WITH_ATOMIC_WRITE = 1 << 12,
	ACCESS_FLUSH_GLOBAL = 1 << 8,
	ACCESS_FLUSH_PERSISTENT = 1 << 9,
	WR_FLUSH = 14,
	WC_FLUSH = 8,
	WC_ATOMIC_WRITE = 9,
	FLUSH_GLOBAL = 1,
	FLUSH_PERSISTENT = 2,
	FLUSH_RANGE = 0,
	FLUSH_MR = 1,
};

/* The end of struct ibv_qp_ex. */
struct newer_operations {
	void (*wr_abort)(struct ibv_qp_ex *qp);
	void (*wr_atomic_write)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
	                        const void *word);
	void (*wr_flush)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address, size_t length,
	                 uint8_t type, uint8_t level);
};

static inline const struct newer_operations *newer_operations_of(const struct ibv_qp_ex *qp)
{
	return (const void *)((const char *)qp + offsetof(struct ibv_qp_ex, wr_abort));
}
