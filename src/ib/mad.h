/*
 * Management datagrams (MADs), as far as is needed to route them. Every process behind one address
 * has its own QP 1, so the MAD's contents must identify the process: a request by the service that
 * it asks for, and any other MAD by the communication id that it answers.
 */
#pragma once

#include "ib/gid.h"
#include "util/base.h"

enum {
	GSI_QPN = 1,
	MAD_BYTES = 256,
	MAD_TRANSACTION = 8,
	MAD_ATTRIBUTE = 16,
	MAD_BODY = 24,
	/* Where a request has the IP addresses, and where they lie in that header. */
	MAD_REQ_IP_HEADER = MAD_BODY + 140,
	MAD_SIDR_REQ_IP_HEADER = MAD_BODY + 16,
	IP_HEADER_SOURCE = 4,
	IP_HEADER_DESTINATION = 20,
};

#define GSI_QKEY 0x80010000U

enum mad_kind {
	MAD_REQ = 0x10,
	MAD_MRA,
	MAD_REJ,
	MAD_REP,
	MAD_RTU,
	MAD_DREQ,
	MAD_DREP,
	MAD_SIDR_REQ,
	MAD_SIDR_REP,
};

/*
 * Our communication ids hold the top 14 bits of one of the process's QP numbers, which identify the
 * process, above a serial number.
 */
#define COMM_ID_SERIALS (1U << 18)

static inline uint32_t comm_id_of(uint32_t qpn, uint32_t serial)
{
	return (qpn >> 10) * COMM_ID_SERIALS + serial % COMM_ID_SERIALS;
}

static inline uint32_t comm_id_qpn_block(uint32_t id)
{
	return id / COMM_ID_SERIALS << 10;
}

/*
 * A REJ that cancels a REQ has no remote id to be routed by, so our transaction ids include the
 * service.
 */
static inline uint64_t mad_transaction_of(uint32_t comm_id, uint32_t service)
{
	return (uint64_t)comm_id << 32 | service;
}

struct mad_target {
	/* If 0, the target is whoever listens for the service and address below. */
	uint32_t comm_id;
	uint32_t service;   /* the port space in the high bits, and the port in the low bits */
	struct gid address; /* the IP address that the program asked for */
};

/* `gid` is the port that the MAD is sent to. Any bytes at all give some target. */
struct mad_target mad_target_of(const uint8_t mad[MAD_BYTES], const struct gid *gid);

/*
 * The key that identifies a listener. For a wildcard listener, `address` is each GID of its port in
 * turn.
 */
uint64_t mad_listener_key(uint32_t service, const struct gid *address, bool is_wildcard);

/* The key of a guest's device. Linux's ids are random, so it takes every MAD for its address. */
static inline uint64_t mad_guest_key(const struct gid *gid)
{
	return mad_listener_key(UINT32_MAX, gid, true);
}

/*
 * Writes the answer to a MAD that nobody takes: a REJ for a REQ, a refusal for a SIDR_REQ, and a
 * DREP for a DREQ. Returns false if it needs none. `answer` must be zeroed.
 */
bool mad_write_refusal(const uint8_t mad[MAD_BYTES], uint8_t answer[MAD_BYTES]);

/* A big-endian field of up to 64 bits, which starts at that bit of the MAD. */
uint64_t mad_read(const uint8_t *mad, unsigned first_bit, unsigned bits);
/* The field must be zero so far. */
void mad_write(uint8_t *mad, unsigned first_bit, unsigned bits, uint64_t value);

/* `offset` is that of the address within the IP header. */
struct gid mad_read_address(const uint8_t *ip_header, unsigned offset);
