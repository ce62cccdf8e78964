/*
 * Reads and writes the fields of a management datagram (MAD), and finds which process it is for.
 * Every process behind one address has its own QP 1, so only the MAD's contents can tell.
 */
#include "ib/mad.h"

#include "util/random.h"

enum {
	REASON_INVALID_SERVICE = 8,
	LOOKUP_UNSUPPORTED = 1,
};

uint64_t mad_read(const uint8_t *mad, unsigned first_bit, unsigned bits)
{
	unsigned end = first_bit + bits;
	uint64_t value = 0;

	for (unsigned byte = first_bit / 8; byte * 8 < end; byte++)
		value = value << 8 | mad[byte];
	/* Drop the bits of the last byte that lie past the field. */
	value >>= -end % 8;
	return bits < 64 ? value & ((UINT64_C(1) << bits) - 1) : value;
}

void mad_write(uint8_t *mad, unsigned first_bit, unsigned bits, uint64_t value)
{
	unsigned end = first_bit + bits;

	if (bits < 64)
		value = (value & ((UINT64_C(1) << bits) - 1)) << (-end % 8);
	for (unsigned byte = (end + 7) / 8; value; value >>= 8)
		mad[--byte] |= (uint8_t)value;
}

struct gid mad_read_address(const uint8_t *ip_header, unsigned offset)
{
	struct gid address;

	memcpy(&address, ip_header + offset, sizeof(address));
	/* The header's IP version is 4, so make the address IPv4-mapped. */
	if (ip_header[1] >> 4 == 4) {
		memset(address.raw, 0, 10);
		memset(address.raw + 10, 0xff, 2);
	}
	return address;
}

static uint32_t word_at(const uint8_t *mad, unsigned byte)
{
	return (uint32_t)mad_read(mad, byte * 8, 32);
}

struct mad_target mad_target_of(const uint8_t mad[MAD_BYTES], const struct gid *gid)
{
	uint64_t kind = mad_read(mad, MAD_ATTRIBUTE * 8, 16);
	unsigned ip_header = kind == MAD_REQ ? MAD_REQ_IP_HEADER : MAD_SIDR_REQ_IP_HEADER;

	/* A request goes to whoever listens for the port and address that it names. */
	if (kind == MAD_REQ || kind == MAD_SIDR_REQ)
		return (struct mad_target){
			.service = word_at(mad, MAD_BODY + 12),
			.address = mad_read_address(mad + ip_header, IP_HEADER_DESTINATION),
		};
	/*
	 * Any other MAD names the receiver's communication id. A REJ that cancels a request has 0
	 * there, and goes by the service that we put in the low half of the transaction id.
	 */
	return (struct mad_target){
		.comm_id = word_at(mad, kind == MAD_SIDR_REP ? MAD_BODY : MAD_BODY + 4),
		.service = word_at(mad, MAD_TRANSACTION + 4),
		.address = *gid,
	};
}

/* A hash of the service (port space and port) and the address, which identifies a listener. */
uint64_t mad_listener_key(uint32_t service, const struct gid *address, bool is_wildcard)
{
	uint64_t state = (uint64_t)service << 1 | is_wildcard;

	for (unsigned half = 0; half < 2; half++)
		state = random_next(&state) ^ mad_read(address->raw, half * 64, 64);
	return random_next(&state);
}

/* A body starts with the sender's id and then the receiver's. */
bool mad_write_refusal(const uint8_t mad[MAD_BYTES], uint8_t answer[MAD_BYTES])
{
	uint64_t kind = mad_read(mad, MAD_ATTRIBUTE * 8, 16);
	const uint8_t *their_id = mad + MAD_BODY;

	memcpy(answer, mad, MAD_ATTRIBUTE);
	if (kind == MAD_REQ) {
		mad_write(answer, MAD_ATTRIBUTE * 8, 16, MAD_REJ);
		memcpy(answer + MAD_BODY + 4, their_id, 4);
		mad_write(answer, (MAD_BODY + 10) * 8, 16, REASON_INVALID_SERVICE);
	} else if (kind == MAD_SIDR_REQ) {
		mad_write(answer, MAD_ATTRIBUTE * 8, 16, MAD_SIDR_REP);
		memcpy(answer + MAD_BODY, their_id, 4);
		answer[MAD_BODY + 4] = LOOKUP_UNSUPPORTED;
	} else if (kind == MAD_DREQ) {
		mad_write(answer, MAD_ATTRIBUTE * 8, 16, MAD_DREP);
		memcpy(answer + MAD_BODY, their_id + 4, 4);
		memcpy(answer + MAD_BODY + 4, their_id, 4);
	}
	return kind == MAD_REQ || kind == MAD_SIDR_REQ || kind == MAD_DREQ;
}
