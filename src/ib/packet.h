/*
 * A packet, as the device's engines see it: RoCE's headers, decoded. On a link with no MTU, one
 * packet stands for several MTU-sized ones, and takes as many PSNs as they would.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "ib/mad.h"

enum packet_transport {
	PACKET_RC,
	PACKET_UC,
	PACKET_UD,  /* the payload starts with the 40-byte network header */
	PACKET_XRC, /* RC's protocol, in which each request also names an SRQ */
};

enum packet_opcode {
	/* Requests. */
	PACKET_SEND,
	PACKET_WRITE,
	PACKET_READ,
	PACKET_COMPARE_SWAP, /* the operands are the payload */
	PACKET_FETCH_ADD,
	PACKET_ATOMIC_WRITE, /* an empty READ response answers this, and a FLUSH */
	PACKET_FLUSH,        /* `immediate` is the FETH, and `total` the range's length */
	/* Responses. */
	PACKET_READ_RESPONSE,
	PACKET_ATOMIC_RESPONSE, /* the old value is the payload */
	PACKET_ACK,
	/* An RC request from another host, of an operation that we lack; that is in `immediate`. */
	PACKET_UNSUPPORTED,
	/*
	 * These are not part of RoCE. A local link loses nothing, so a missing answer may only mean
	 * that the peer is slow. After a timeout the requester sends a probe behind its requests,
	 * and the peer's reply, the echo, comes after any answers to them.
	 */
	PACKET_PROBE,
	PACKET_ECHO,
	PACKET_FAULT, /* fail as the vendor code in `total` says, and echo with PACKET_LAST */
};

enum packet_flag {
	PACKET_FIRST = 1 << 0,
	PACKET_LAST = 1 << 1,
	PACKET_IMMEDIATE = 1 << 2, /* with PACKET_LAST only */
	PACKET_SOLICITED = 1 << 3,
	PACKET_INVALIDATE = 1 << 4, /* with PACKET_LAST only: the key is in `immediate` */
	PACKET_GONE = 1 << 5,       /* in an echo: that QP will never answer again */
	PACKET_NO_ACK = 1 << 6,     /* more is coming, and one ACK will do for all */
};

/* The AETH's syndrome (InfiniBand Architecture Specification, volume 1, 9.7.5.2). */
enum packet_syndrome {
	SYNDROME_ACK = 0x1f,
	SYNDROME_RNR = 0x20, /* plus a timer code */
	SYNDROME_SEQUENCE = 0x60,
	SYNDROME_INVALID_REQUEST = 0x61,
	SYNDROME_ACCESS = 0x62,
	SYNDROME_OPERATION = 0x63,
};

#define SYNDROME_KIND_MASK 0xe0U
#define SYNDROME_CODE_MASK 0x1fU

struct packet {
	uint8_t opcode;
	uint8_t flags;
	uint8_t transport;
	uint8_t mtu_log2; /* the sender's */
	uint32_t dest_qpn;
	union {
		uint32_t source_qpn;
		uint32_t srqn; /* in an XRC request */
	};
	uint32_t psn;    /* in a probe or an echo: any number that the prober chose */
	uint32_t length; /* of the payload */
	uint32_t
		immediate; /* in a local READ or atomic response: the sender's max_dest_rd_atomic */
	uint32_t key;      /* the rkey, or on UD the Q_Key */
	union {
		uint32_t total; /* the length of the whole WRITE or READ */
		struct {
			uint32_t syndrome : 8;
			/* How many requests the responder has finished (9.3.5.2). */
			uint32_t msn : 24;
		};
	};
	uint64_t address;
};

static inline bool packet_is_request(const struct packet *packet)
{
	return packet->opcode <= PACKET_FLUSH;
}

static inline bool packet_is_reliable(const struct packet *packet)
{
	return packet->transport == PACKET_RC || packet->transport == PACKET_XRC;
}

static inline bool packet_has_srqn(const struct packet *packet)
{
	return packet->transport == PACKET_XRC && packet_is_request(packet);
}

/* Whether the target's program may well be making no verbs call while it waits for this. */
static inline bool packet_is_one_sided(const struct packet *packet)
{
	if (packet->opcode == PACKET_SEND)
		return packet->dest_qpn == GSI_QPN;
	return packet_is_request(packet) && !(packet->flags & PACKET_IMMEDIATE);
}

/* Small packets that the peer is waiting for. A link reserves room for them. */
static inline bool packet_is_control(const struct packet *packet)
{
	return packet->opcode >= PACKET_ACK;
}

/* Returns the MTU-sized packet that starts at `offset` within an unsegmented one. */
static inline struct packet packet_slice(const struct packet *whole, uint32_t offset, uint32_t mtu)
{
	struct packet part = *whole;

	part.psn = (whole->psn + (offset >> whole->mtu_log2)) % (1U << 24);
	part.length = min_u32(whole->length - offset, mtu);
	if (offset)
		part.flags &= (uint8_t)~PACKET_FIRST;
	/* Every other flag belongs to the last packet. */
	if (offset + part.length < whole->length)
		part.flags &= PACKET_FIRST;
	return part;
}

/* A link delivers only packets that pass this check. */
static inline bool packet_is_well_formed(const struct packet *packet)
{
	if (packet->opcode > PACKET_FAULT || packet->transport > PACKET_XRC)
		return false;
	return packet->opcode >= PACKET_PROBE ||
	       (packet->psn >> 24 == 0 && packet->mtu_log2 >= 8 && packet->mtu_log2 <= 12);
}
