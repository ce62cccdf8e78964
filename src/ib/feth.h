/*
 * The FLUSH operation: its constants in libibverbs' ABI, which older headers lack, and its extended
 * transport header (FETH). The FETH is one word, with a selectivity level above the placement
 * types.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

/* Each hides the enumerator of that name, where there is one. */
#define IBV_WR_FLUSH 14
#define IBV_WC_FLUSH 8
#define IBV_QP_EX_WITH_FLUSH (1 << 11)
#define IBV_ACCESS_FLUSH_GLOBAL (1U << 8)
#define IBV_ACCESS_FLUSH_PERSISTENT (1U << 9)

#define FETH_ANY_ACCESS (IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT)

enum {
	FETH_GLOBAL = 1 << 0,
	FETH_PERSISTENT = 1 << 1,
	FETH_TYPE_MASK = 0xf,
	FETH_LEVEL_SHIFT = 4,
	FETH_LEVEL_MASK = 3,
};

enum feth_level {
	FETH_RANGE,
	FETH_REGION,
};

static inline unsigned feth_level(uint32_t feth)
{
	return feth >> FETH_LEVEL_SHIFT & FETH_LEVEL_MASK;
}

static inline bool feth_is_valid(unsigned types, unsigned level)
{
	return types && types <= (FETH_GLOBAL | FETH_PERSISTENT) && level <= FETH_REGION;
}

/* The rights that the QP and the region must both have. */
static inline uint32_t feth_access(uint32_t feth)
{
	return (feth & FETH_GLOBAL ? IBV_ACCESS_FLUSH_GLOBAL : 0) |
	       (feth & FETH_PERSISTENT ? IBV_ACCESS_FLUSH_PERSISTENT : 0);
}
