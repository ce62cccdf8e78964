/*
 * The entries of a guest's rings, as Linux's drivers and rdma-core's provider lay them out. Units,
 * SGEs, owner bits, WQE and CQE types and vendor codes are those of hw/.
 */
#pragma once

#include "hw/cqe.h"

/* A WQE is this header, 8, 24 or 40 bytes of out-of-band data (OOB), and then SGEs. */
struct mana_wqe_header {
	uint32_t unused;
	uint32_t sge_count : 8;
	uint32_t oob_size_code : 3;
	uint32_t unused_flags : 21;
};

struct mana_send_oob {
	uint32_t type : 5;
	uint32_t fence : 1;
	uint32_t signaled : 1;
	uint32_t solicited : 1;
	uint32_t psn : 24;
	uint32_t remote_qpn : 24; /* UD */
	union {
		struct {
			uint32_t qkey;
			uint32_t immediate;
		} datagram;
		uint32_t send_immediate;
		struct {
			uint32_t address_high;
			uint32_t address_low;
			uint32_t key;
			uint32_t length;
			uint32_t immediate; /* in an OOB of 40 bytes */
		} rdma;
	};
};

/* What the first SGE of a UD send points to. */
struct mana_address_vector {
	uint8_t destination[16];
	uint8_t mac_and_port[8];
	uint8_t source[16];
	uint32_t hop_limit : 8;
	uint32_t reserved : 12;
	uint32_t dscp : 6;
	uint32_t reserved_too : 5;
	uint32_t is_ipv6 : 1;
};

/* A CQE has 15 words before its queue and owner. The rest of them are zero. */
union mana_cqe {
	uint32_t words[15];
	struct {
		uint32_t type : 8;
		uint32_t vendor_error : 10;
		uint32_t position; /* UC and UD */
		uint32_t psn;      /* RC */
	} send;                    /* and any error */
	struct {
		uint32_t type;
		uint32_t length;
		uint32_t source_qpn;
		uint32_t immediate;
		uint32_t position;
	} receive;
	struct {
		uint32_t unused[3];
		uint32_t position;
		uint32_t unused_too[2];
		uint32_t length;
	} reply;
	struct {
		uint32_t type;
		uint32_t flags;
		uint32_t length;
	} frame;
};

enum mana_frame_cqe_type {
	MANA_FRAME_RECEIVED = 0x41,
	MANA_FRAME_FENCE = 0x43,
	MANA_FRAME_SENT = 0x60,
	MANA_FRAME_MALFORMED = 0x63,
};

/* An EQE has one word of detail that we use. */
enum mana_eqe_type {
	MANA_EQE_COMPLETION = 3,
	MANA_EQE_TEST = 64,
	MANA_EQE_CHANNEL_EQ = 129,
	MANA_EQE_CHANNEL_ITEM = 130,
	MANA_EQE_CHANNEL_READY = 131,
	MANA_EQE_RECONFIGURE = 132,
	MANA_EQE_LINK = 133,
	MANA_EQE_SERVICE = 134,
	MANA_EQE_RESET = 135,
	MANA_EQE_QP_FATAL = 176,
};

#define MANA_LINK_UP (2U << 24)
#define MANA_LINK_DOWN (3U << 24)
#define MANA_SERVICE_SUSPEND (1U << 28)
#define MANA_SERVICE_RESUME (2U << 28)

/* Offsets in a doorbell page. */
enum mana_doorbell {
	MANA_DOORBELL_SQ = 0,
	MANA_DOORBELL_RQ = 0x400,
	MANA_DOORBELL_PSN = 0x408,
	MANA_DOORBELL_CQ = 0x800,
	MANA_DOORBELL_EQ = 0xff8,
};

/* MANA keeps a GID back to front. */
static inline struct gid mana_gid_of(const uint8_t reversed[16])
{
	struct gid gid;

	for (size_t i = 0; i < sizeof(gid.raw); i++)
		gid.raw[i] = reversed[sizeof(gid.raw) - 1 - i];
	return gid;
}
