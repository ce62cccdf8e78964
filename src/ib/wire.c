/*
 * Encodes and decodes RoCEv2 headers. Section numbers are those of the InfiniBand Architecture
 * Specification, volume 1.
 */
#include "ib/wire.h"

#include <endian.h>

/* The extended transport headers that may follow the BTH, in this order (9.3). */
enum part {
	DETH = 1 << 0,
	XRCETH = 1 << 1,
	FETH = 1 << 2,
	RETH = 1 << 3,
	ATOMIC_ETH = 1 << 4,
	AETH = 1 << 5,
	ATOMIC_ACK_ETH = 1 << 6,
	IMMEDIATE = 1 << 7, /* or a key to invalidate */
	PAYLOAD = 1 << 8,
};

/* The size of each of those headers, by its bit's position. */
static const uint8_t part_bytes[] = { 8, 4, 4, 16, 28, 4, 8, 4 };

enum {
	TRANSPORT_SHIFT = 5, /* an opcode is a transport above an operation */
	OPERATION_MASK = (1 << TRANSPORT_SHIFT) - 1,
	SOLICITED_BIT = 0x80,
	MIGRATED_BIT = 0x40,
	VERSION_MASK = 0x0f,
	DEFAULT_PKEY = 0xffff,
	FULL_MEMBER = 0x8000,
	LOW_24 = 0xffffff,

	ONLY = PACKET_FIRST | PACKET_LAST,
	SHAPE = ONLY | PACKET_IMMEDIATE | PACKET_INVALIDATE,
	RC = 1 << PACKET_RC | 1 << PACKET_XRC, /* XRC has each of RC's operations */
	CONNECTED = RC | 1 << PACKET_UC,
	ANY = CONNECTED | 1 << PACKET_UD,
};

#define ACK_REQUEST 0x80000000U

/* The high bits of the BTH's opcode (9.2.1). */
static const uint8_t transport_codes[] = {
	[PACKET_RC] = 0, [PACKET_UC] = 1, [PACKET_UD] = 3, [PACKET_XRC] = 5
};

/*
 * Indexed by the low bits of the BTH's opcode (9.2.1). Each row has our opcode and flags, the parts
 * that follow the BTH, and the transports that allow it.
 */
static const struct operation {
	uint8_t opcode;
	uint8_t flags;
	uint16_t parts;
	uint8_t transports;
} operations[OPERATION_MASK + 1] = {
	{ PACKET_SEND, PACKET_FIRST, PAYLOAD, CONNECTED },
	{ PACKET_SEND, 0, PAYLOAD, CONNECTED },
	{ PACKET_SEND, PACKET_LAST, PAYLOAD, CONNECTED },
	{ PACKET_SEND, PACKET_LAST | PACKET_IMMEDIATE, IMMEDIATE | PAYLOAD, CONNECTED },
	{ PACKET_SEND, ONLY, PAYLOAD, ANY },
	{ PACKET_SEND, ONLY | PACKET_IMMEDIATE, IMMEDIATE | PAYLOAD, ANY },
	{ PACKET_WRITE, PACKET_FIRST, RETH | PAYLOAD, CONNECTED },
	{ PACKET_WRITE, 0, PAYLOAD, CONNECTED },
	{ PACKET_WRITE, PACKET_LAST, PAYLOAD, CONNECTED },
	{ PACKET_WRITE, PACKET_LAST | PACKET_IMMEDIATE, IMMEDIATE | PAYLOAD, CONNECTED },
	{ PACKET_WRITE, ONLY, RETH | PAYLOAD, CONNECTED },
	{ PACKET_WRITE, ONLY | PACKET_IMMEDIATE, RETH | IMMEDIATE | PAYLOAD, CONNECTED },
	{ PACKET_READ, ONLY, RETH, RC },
	{ PACKET_READ_RESPONSE, PACKET_FIRST, AETH | PAYLOAD, RC },
	{ PACKET_READ_RESPONSE, 0, PAYLOAD, RC },
	{ PACKET_READ_RESPONSE, PACKET_LAST, AETH | PAYLOAD, RC },
	{ PACKET_READ_RESPONSE, ONLY, AETH | PAYLOAD, RC },
	{ PACKET_ACK, 0, AETH, RC },
	{ PACKET_ATOMIC_RESPONSE, ONLY, AETH | ATOMIC_ACK_ETH, RC },
	{ PACKET_COMPARE_SWAP, ONLY, ATOMIC_ETH, RC },
	{ PACKET_FETCH_ADD, ONLY, ATOMIC_ETH, RC },
	[22] = { PACKET_SEND, PACKET_LAST | PACKET_INVALIDATE, IMMEDIATE | PAYLOAD, RC },
	{ PACKET_SEND, ONLY | PACKET_INVALIDATE, IMMEDIATE | PAYLOAD, RC },
	[28] = { PACKET_FLUSH, ONLY, FETH | RETH, RC },
	{ PACKET_ATOMIC_WRITE, ONLY, RETH | PAYLOAD, RC },
};

static uint8_t *put32(uint8_t *to, uint32_t value)
{
	value = htobe32(value);
	return mempcpy(to, &value, sizeof(value));
}

static uint8_t *put64(uint8_t *to, uint64_t value)
{
	value = htobe64(value);
	return mempcpy(to, &value, sizeof(value));
}

static uint32_t get32(const uint8_t *from)
{
	uint32_t value;

	memcpy(&value, from, sizeof(value));
	return be32toh(value);
}

static uint64_t get64(const uint8_t *from)
{
	return (uint64_t)get32(from) << 32 | get32(from + 4);
}

/* Converts an atomic's 64-bit words between the wire's byte order and the host's (9.4.5). */
static uint8_t *swap_words(uint8_t *to, const uint8_t *from, size_t count)
{
	for (uint64_t word; count--; from += sizeof(word)) {
		memcpy(&word, from, sizeof(word));
		to = put64(to, word);
	}
	return to;
}

static unsigned parts_of(const struct operation *operation, unsigned transport)
{
	if (transport == PACKET_XRC && operation->opcode < PACKET_READ_RESPONSE)
		return operation->parts | XRCETH;
	return operation->parts | (transport == PACKET_UD ? DETH : 0U);
}

static const struct operation *operation_for(const struct packet *packet)
{
	const struct operation *operation = operations;

	while (operation < &operations[OPERATION_MASK] &&
	       (operation->opcode != packet->opcode || operation->flags != (packet->flags & SHAPE)))
		operation++;
	return operation;
}

static uint8_t *put_extensions(uint8_t *to, unsigned parts, const struct packet *packet,
                               const uint8_t *payload)
{
	uint32_t syndrome =
		packet->opcode == PACKET_ACK ? packet->syndrome : (uint32_t)SYNDROME_ACK;

	if (parts & DETH)
		to = put32(put32(to, packet->key), packet->source_qpn);
	if (parts & XRCETH)
		to = put32(to, packet->srqn & LOW_24);
	if (parts & FETH)
		to = put32(to, packet->immediate);
	if (parts & (RETH | ATOMIC_ETH))
		to = put32(put64(to, packet->address), packet->key);
	if (parts & RETH)
		to = put32(to, packet->total);
	if (parts & ATOMIC_ETH)
		to = swap_words(to, payload, 2);
	if (parts & AETH)
		to = put32(to, syndrome << 24 | packet->msn);
	if (parts & ATOMIC_ACK_ETH)
		to = swap_words(to, payload, 1);
	return parts & IMMEDIATE ? put32(to, packet->immediate) : to;
}

void wire_encode(const struct packet *packet, const uint8_t *payload, struct frame *frame)
{
	const struct operation *operation = operation_for(packet);
	bool is_datagram = packet->transport == PACKET_UD;
	unsigned parts = parts_of(operation, packet->transport);
	/*
	 * A UD packet's payload starts with its GRH, which is not sent: the IP header replaces it.
	 */
	uint32_t skipped = is_datagram ? WIRE_GRH_BYTES : 0;
	uint32_t length = parts & PAYLOAD ? packet->length - skipped : 0;
	uint32_t opcode = (uint32_t)transport_codes[packet->transport] << TRANSPORT_SHIFT |
	                  (uint32_t)(operation - operations);
	/* The BTH's second byte: solicited (1 bit), migrated (1), pad count (2), version (4). */
	uint32_t bits = (packet->flags & PACKET_SOLICITED ? SOLICITED_BIT : 0) | MIGRATED_BIT |
	                -length % 4 << 4;
	bool wants_ack = packet_is_reliable(packet) && packet_is_request(packet) &&
	                 !(packet->flags & PACKET_NO_ACK);
	/* The BTH's first word: the opcode, that byte, and the P_Key. */
	uint8_t *to = put32(frame->headers, (opcode * 256 + bits) * 65536 + DEFAULT_PKEY);

	to = put32(to, packet->dest_qpn & LOW_24);
	to = put32(to, (wants_ack ? ACK_REQUEST : 0) | packet->psn);
	frame->header_bytes =
		(uint8_t)(put_extensions(to, parts, packet, payload) - frame->headers);
	frame->payload = payload + skipped;
	frame->payload_bytes = (uint16_t)length;
}

/* Writes the pad and the ICRC. */
void wire_seal(const struct frame *frame, const struct route *route, uint8_t *trailer)
{
	uint32_t pad = frame_trailer_bytes(frame) - ICRC_BYTES;
	uint32_t icrc = icrc_begin(route, frame->headers, frame_bytes(frame));

	memset(trailer, 0, pad);
	icrc = icrc_add(icrc, frame->headers + BTH_BYTES, frame->header_bytes - (size_t)BTH_BYTES);
	icrc = icrc_add(icrc, frame->payload, frame->payload_bytes);
	icrc = htole32(icrc_add(icrc, trailer, pad));
	memcpy(trailer + pad, &icrc, sizeof(icrc));
}

uint32_t wire_assemble(const struct frame *frame, const struct route *route,
                       uint8_t datagram[WIRE_MAX_DATAGRAM])
{
	struct frame copy = *frame;

	memcpy(datagram, frame->headers, frame->header_bytes);
	copy.payload = memcpy(datagram + frame->header_bytes, frame->payload, frame->payload_bytes);
	wire_seal(&copy, route, datagram + frame->header_bytes + frame->payload_bytes);
	return frame_bytes(frame);
}

/* An unsupported transport gives a value that matches no operation. */
static unsigned transport_of(const uint8_t *bth)
{
	unsigned transport = 0;

	while (transport < ARRAY_SIZE(transport_codes) &&
	       transport_codes[transport] != bth[0] >> TRANSPORT_SHIFT)
		transport++;
	return transport;
}

/* A responder must NAK an RC request whose operation it lacks (9.7.5.2), so that is not dropped. */
static const struct operation *operation_of(const uint8_t *bth)
{
	static const struct operation unsupported = { PACKET_UNSUPPORTED, 0, PAYLOAD, RC };
	const struct operation *operation = &operations[bth[0] & OPERATION_MASK];

	return operation->transports ? operation : &unsupported;
}

/* The size of everything in the packet but its payload. */
static uint32_t overhead_of(const uint8_t *bth, unsigned parts)
{
	/* Bits 4 and 5 of the second byte are the pad count. */
	uint32_t bytes = BTH_BYTES + (bth[1] >> 4 & 3U) + ICRC_BYTES;

	for (parts &= PAYLOAD - 1; parts; parts &= parts - 1)
		bytes += part_bytes[__builtin_ctz(parts)];
	return bytes;
}

enum drop wire_check(struct route *route, const uint8_t *datagram, uint32_t length)
{
	if (length < BTH_BYTES + ICRC_BYTES || length > WIRE_MAX_DATAGRAM || length % 4)
		return DROP_LENGTH;
	if (!icrc_check(route, datagram, length))
		return DROP_ICRC;

	const struct operation *operation = operation_of(datagram);
	unsigned transport = transport_of(datagram);
	uint32_t overhead = overhead_of(datagram, parts_of(operation, transport));

	if (!(operation->transports & 1U << transport) || (datagram[1] & VERSION_MASK))
		return DROP_OPCODE;
	if (length < overhead ||
	    length - overhead > (operation->parts & PAYLOAD ? WIRE_MAX_PAYLOAD : 0))
		return DROP_LENGTH;
	return (uint16_t)(get32(datagram) | FULL_MEMBER) == DEFAULT_PKEY ? DROP_NONE : DROP_PKEY;
}

/* Returns where the payload starts. */
static uint8_t *get_extensions(uint8_t *from, unsigned parts, struct packet *packet)
{
	if (parts & DETH) {
		packet->key = get32(from);
		packet->source_qpn = get32(from + 4) & LOW_24;
		from += 8;
	}
	if (parts & XRCETH) {
		packet->srqn = get32(from) & LOW_24;
		from += 4;
	}
	if (parts & FETH) {
		packet->immediate = get32(from);
		from += 4;
	}
	if (parts & (RETH | ATOMIC_ETH)) {
		packet->address = get64(from);
		packet->key = get32(from + 8);
		packet->total = parts & RETH ? get32(from + 12) : sizeof(uint64_t);
		from += parts & RETH ? 16 : 12;
	}
	if (parts & AETH) {
		packet->syndrome = from[0];
		packet->msn = get32(from) & LOW_24;
		from += 4;
	}
	if (parts & (ATOMIC_ETH | ATOMIC_ACK_ETH))
		packet->length =
			(uint32_t)(swap_words(from, from, parts & ATOMIC_ETH ? 2 : 1) - from);
	if (parts & IMMEDIATE)
		packet->immediate = get32(from);
	return parts & IMMEDIATE ? from + 4 : from;
}

static void write_grh(const struct route *route, uint32_t length, uint8_t *grh)
{
	size_t zeroes = gid_is_ipv4(&route->source) ? WIRE_GRH_BYTES - IPV4_HEADER_BYTES : 0;

	memset(grh, 0, zeroes);
	route_write_ip(route, length, grh + zeroes);
}

void wire_decode(const struct route *route, uint8_t *datagram, uint32_t length,
                 struct packet *packet, const uint8_t **payload)
{
	const struct operation *operation = operation_of(datagram);
	unsigned transport = transport_of(datagram);
	unsigned parts = parts_of(operation, transport);

	*packet = (struct packet){
		.opcode = operation->opcode,
		.flags = operation->flags,
		.transport = (uint8_t)transport,
		.mtu_log2 = __builtin_ctz(WIRE_MAX_PAYLOAD),
		.dest_qpn = get32(datagram + WIRE_DEST_QPN) & LOW_24,
		.psn = get32(datagram + 8) & LOW_24,
		.length = length - overhead_of(datagram, parts),
	};
	if (packet->opcode == PACKET_UNSUPPORTED)
		packet->immediate = datagram[0];
	if (datagram[1] & SOLICITED_BIT)
		packet->flags |= PACKET_SOLICITED;
	if (packet_is_reliable(packet) && packet_is_request(packet) &&
	    !(get32(datagram + 8) & ACK_REQUEST))
		packet->flags |= PACKET_NO_ACK;

	uint8_t *start = get_extensions(datagram + BTH_BYTES, parts, packet);

	if (transport == PACKET_UD) {
		start -= WIRE_GRH_BYTES;
		packet->length += WIRE_GRH_BYTES;
		write_grh(route, length, start);
	}
	*payload = start;
}
