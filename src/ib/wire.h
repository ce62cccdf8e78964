/* Packets as RoCEv2 has them: BTH, extension headers, payload, pad and ICRC. It does no I/O. */
#pragma once

#include "ib/drops.h"
#include "ib/icrc.h"
#include "ib/packet.h"

enum {
	WIRE_MAX_HEADERS = 44, /* an XRC atomic's */
	WIRE_MAX_PAYLOAD = 4096,
	WIRE_MAX_TRAILER = 3 + ICRC_BYTES,
	WIRE_MAX_DATAGRAM = WIRE_MAX_HEADERS + WIRE_MAX_PAYLOAD + ICRC_BYTES,
	WIRE_GRH_BYTES = 40,
	WIRE_HEADROOM = WIRE_GRH_BYTES - BTH_BYTES, /* that decoding may write before a datagram */
	/* where the word that ends in the QP number starts */
	WIRE_DEST_QPN = 4,
	WIRE_MAD = BTH_BYTES + 8, /* where a MAD starts */
};

/* One MTU-sized packet, without its pad and ICRC. */
struct frame {
	const uint8_t *payload; /* not copied */
	uint16_t payload_bytes;
	uint8_t header_bytes;
	/*
	 * Room for the previous frame's pad and ICRC, so that one iovec can cover those and these
	 * headers.
	 */
	uint8_t gap[WIRE_MAX_TRAILER];
	uint8_t headers[WIRE_MAX_HEADERS];
};

static inline uint8_t *frame_before_headers(struct frame *frame, uint32_t bytes)
{
	return frame->gap + sizeof(frame->gap) - bytes;
}

/* The packet is one of RoCE's, and no longer than its MTU. */
void wire_encode(const struct packet *packet, const uint8_t *payload, struct frame *frame);

static inline uint32_t frame_trailer_bytes(const struct frame *frame)
{
	/* The pad rounds the payload up to a multiple of 4. */
	return -(uint32_t)frame->payload_bytes % 4 + ICRC_BYTES;
}

static inline uint32_t frame_bytes(const struct frame *frame)
{
	return frame->header_bytes + frame->payload_bytes + frame_trailer_bytes(frame);
}

/* Writes the pad and the ICRC. */
void wire_seal(const struct frame *frame, const struct route *route, uint8_t *trailer);

/* The whole UDP payload, in one piece. Returns its length. */
uint32_t wire_assemble(const struct frame *frame, const struct route *route,
                       uint8_t datagram[WIRE_MAX_DATAGRAM]);

/*
 * Checks the length, ICRC, opcode and P_Key of untrusted bytes. It also finds the route's IPv4 id.
 */
enum drop wire_check(struct route *route, const uint8_t *datagram, uint32_t length);

/*
 * Decodes what has passed that check. The payload lies in the datagram, whose headers it overwrites
 * along with WIRE_HEADROOM bytes before them. RoCE carries no MTU, nor a connected QP's source.
 */
void wire_decode(const struct route *route, uint8_t *datagram, uint32_t length,
                 struct packet *packet, const uint8_t **payload);

static inline uint32_t wire_dest_qpn(const uint8_t *bth)
{
	return (uint32_t)mad_read(bth, WIRE_DEST_QPN * 8 + 8, 24);
}
