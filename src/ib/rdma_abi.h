/*
 * The parts of libibverbs' ABI that older headers lack. They are fixed, so a library that is built
 * on old headers serves programs that were built on new ones. CMake defines the LACKS_ macros.
 */
#pragma once

#include <infiniband/verbs.h>

/* Each hides the enumerator of that name, where there is one. */
#define IBV_WR_ATOMIC_WRITE 15
#define IBV_WC_ATOMIC_WRITE 9
#define IBV_QP_EX_WITH_ATOMIC_WRITE (1 << 12)
#define IBV_CQ_INIT_ATTR_MASK_PD (1 << 1)
#define IBV_RATE_800_GBPS 23
#define IBV_RATE_1200_GBPS 24

/* Bits of device_cap_flags_ex that Linux sets, and no header of libibverbs names. */
#define DEVICE_FLUSH_GLOBAL_FLAG (UINT64_C(1) << 38)
#define DEVICE_FLUSH_FLAGS (UINT64_C(3) << 38)
#define DEVICE_ATOMIC_WRITE_FLAG (UINT64_C(1) << 40)

/* The address of the member that newer headers have straight after `member`, with no padding. */
#define MEMBER_AFTER(pointer, member)                                            \
	((void *)((char *)(pointer) + offsetof(__typeof__(*(pointer)), member) + \
	          sizeof((pointer)->member)))

#ifdef LACKS_IBV_ECE
struct ibv_ece {
	uint32_t vendor_id;
	uint32_t options;
	uint32_t comp_mask;
};
#endif

#ifdef LACKS_IBV_GID_ENTRY
#define IBV_GID_TYPE_IB 0
#define IBV_GID_TYPE_ROCE_V1 1
#define IBV_GID_TYPE_ROCE_V2 2

struct ibv_gid_entry {
	union ibv_gid gid;
	uint32_t gid_index;
	uint32_t port_num;
	uint32_t gid_type;
	uint32_t ndev_ifindex;
};
#endif

#ifdef LACKS_IBV_FORK_STATUS
enum ibv_fork_status {
	IBV_FORK_UNNEEDED = 2
};
#endif
