/*
 * Encodes and decodes the CM's MADs (IBA 12.6). One table for each kind of message gives the
 * positions of its fields, and serves both directions.
 */
#include "cm/message.h"

/* Base version 1, class 7, class version 2, method 3: a send to a connection manager. */
#define MAD_PREFIX 0x01070203U

enum {
	REQ_LOCAL_GID = MAD_BODY + 56,
	REQ_REMOTE_GID = MAD_BODY + 72,
	SERVICE_ID = MAD_BODY + 8,
	RATE_100_GBPS = 16,
};

/*
 * Where one member of struct cm_message lies in the MAD. `size` is that of the member, in bytes. A
 * field with `size` 0 is a constant, which is written and never read. A field with `bits` 0 ends a
 * table.
 */
struct field {
	uint16_t first_bit;
	uint8_t bits;
	uint8_t size;
	uint16_t member_or_value;
	uint8_t shift; /* the member's lowest bit in this field, if it is spread over several */
};

#define BIT_OF(byte, bit) ((MAD_BODY + (byte)) * 8 + (bit))
#define PART(byte, bit, bits, member, shift)                                       \
	{                                                                          \
		BIT_OF(byte, bit), bits, sizeof(((struct cm_message *)0)->member), \
			offsetof(struct cm_message, member), shift                 \
	}
#define FIELD(byte, bit, bits, member) PART(byte, bit, bits, member, 0)
#define CONSTANT(byte, bit, bits, value)             \
	{                                            \
		BIT_OF(byte, bit), bits, 0, value, 0 \
	}
#define BOTH_IDS FIELD(0, 0, 32, local_id), FIELD(4, 0, 32, remote_id)
#define END       \
	{         \
		0 \
	}

/* The header comes before the body, so its offsets are negative. */
static const struct field header[] = {
	FIELD(MAD_TRANSACTION - MAD_BODY, 0, 64, transaction),
	FIELD(MAD_ATTRIBUTE - MAD_BODY, 0, 16, kind),
	END,
};

/* Each FIELD gives a byte of the body, a bit in that byte, a width in bits, and the member. */
static const struct field req[] = {
	FIELD(-4, 0, 32, qp_param.ece_options),
	FIELD(0, 0, 32, local_id),
	FIELD(5, 0, 24, qp_param.ece_vendor),
	FIELD(12, 0, 16, path.port_space),
	FIELD(14, 0, 16, path.remote.port),
	FIELD(16, 0, 64, guid),
	FIELD(28, 0, 32, qp_param.qkey),
	FIELD(32, 0, 24, qp_param.qpn),
	FIELD(35, 0, 8, qp_param.responder_resources),
	FIELD(39, 0, 8, qp_param.initiator_depth),
	FIELD(43, 0, 5, timeout),
	FIELD(43, 5, 2, path.transport),
	FIELD(43, 7, 1, qp_param.flow_control),
	FIELD(44, 0, 24, qp_param.psn),
	FIELD(47, 0, 5, timeout),
	FIELD(47, 5, 3, qp_param.retry_count),
	CONSTANT(48, 0, 16, 0xffff), /* the P_Key */
	FIELD(50, 0, 4, path.mtu),
	FIELD(50, 5, 3, qp_param.rnr_retry_count),
	FIELD(51, 0, 4, retries),
	FIELD(51, 4, 1, qp_param.srq),
	CONSTANT(52, 0, 16, 0xffff), /* the two LIDs */
	CONSTANT(54, 0, 16, 0xffff),
	FIELD(88, 0, 20, path.flow_label),
	CONSTANT(91, 2, 6, RATE_100_GBPS),
	FIELD(92, 0, 8, path.traffic_class),
	FIELD(93, 0, 8, path.hop_limit),
	FIELD(95, 0, 5, path.ack_timeout),
	FIELD(142, 0, 16, path.local.port),
	END,
};

static const struct field mra[] = { BOTH_IDS, FIELD(8, 0, 2, subject), FIELD(9, 0, 5, timeout),
	                            END };

static const struct field rej[] = { BOTH_IDS, FIELD(8, 0, 2, subject), FIELD(10, 0, 16, reason),
	                            END };

/*
 * A REJ for a timeout carries the sender's GUID as additional reject information. Linux uses that
 * to find the request.
 */
static const struct field rej_on_timeout[] = { CONSTANT(9, 0, 7, sizeof(uint64_t)),
	                                       FIELD(12, 0, 64, guid), END };

static const struct field rep[] = {
	FIELD(-4, 0, 32, qp_param.ece_options),
	BOTH_IDS,
	FIELD(8, 0, 32, qp_param.qkey),
	FIELD(12, 0, 24, qp_param.qpn),
	PART(15, 0, 8, qp_param.ece_vendor, 16),
	PART(19, 0, 8, qp_param.ece_vendor, 8),
	FIELD(20, 0, 24, qp_param.psn),
	PART(23, 0, 8, qp_param.ece_vendor, 0),
	FIELD(24, 0, 8, qp_param.responder_resources),
	FIELD(25, 0, 8, qp_param.initiator_depth),
	CONSTANT(26, 0, 5, 15), /* how long an ACK may take */
	FIELD(26, 7, 1, qp_param.flow_control),
	FIELD(27, 0, 3, qp_param.rnr_retry_count),
	FIELD(27, 3, 1, qp_param.srq),
	FIELD(28, 0, 64, guid),
	END,
};

static const struct field ids_only[] = { BOTH_IDS, END };
static const struct field dreq[] = { BOTH_IDS, FIELD(8, 0, 24, qp_param.qpn), END };

static const struct field sidr_req[] = {
	FIELD(0, 0, 32, local_id),         CONSTANT(4, 0, 16, 0xffff),
	FIELD(12, 0, 16, path.port_space), FIELD(14, 0, 16, path.remote.port),
	FIELD(18, 0, 16, path.local.port), END,
};

static const struct field sidr_rep[] = {
	FIELD(0, 0, 32, remote_id),
	FIELD(4, 0, 8, reason),
	FIELD(8, 0, 24, qp_param.qpn),
	FIELD(16, 0, 16, path.port_space),
	FIELD(18, 0, 16, path.local.port),
	FIELD(20, 0, 32, qp_param.qkey),
	END,
};

static const struct layout {
	const struct field *fields;
	uint8_t private_data_size; /* the private data is at the end of the MAD */
	/* The offset of rdma_cm's header of IP addresses, or 0 if the message has none. */
	uint8_t ip_header;
} layouts[] = {
	[MAD_REQ] = { req, 56, MAD_REQ_IP_HEADER },
	[MAD_MRA] = { mra, 0, 0 },
	[MAD_REJ] = { rej, 148, 0 },
	[MAD_REP] = { rep, 196, 0 },
	[MAD_RTU] = { ids_only, 0, 0 },
	[MAD_DREQ] = { dreq, 0, 0 },
	[MAD_DREP] = { ids_only, 0, 0 },
	[MAD_SIDR_REQ] = { sidr_req, 180, MAD_SIDR_REQ_IP_HEADER },
	[MAD_SIDR_REP] = { sidr_rep, 136, 0 },
};

uint8_t cm_private_data_size(enum mad_kind kind)
{
	return layouts[kind].private_data_size;
}

static uint64_t load(const struct cm_message *message, const struct field *field)
{
	const void *member = (const char *)message + field->member_or_value;

	switch (field->size) {
	case 0:
		return field->member_or_value;
	case sizeof(uint8_t):
		return *(const uint8_t *)member;
	case sizeof(uint16_t):
		return *(const uint16_t *)member;
	case sizeof(uint32_t):
		return *(const uint32_t *)member;
	default:
		return *(const uint64_t *)member;
	}
}

static void store(struct cm_message *message, const struct field *field, uint64_t value)
{
	void *member = (char *)message + field->member_or_value;

	if (field->size == sizeof(uint8_t))
		*(uint8_t *)member = (uint8_t)value;
	else if (field->size == sizeof(uint16_t))
		*(uint16_t *)member = (uint16_t)value;
	else if (field->size == sizeof(uint32_t))
		*(uint32_t *)member |= (uint32_t)value;
	else if (field->size == sizeof(uint64_t))
		*(uint64_t *)member = value;
}

static void write_fields(const struct cm_message *message, const struct field *field, uint8_t *mad)
{
	for (; field->bits; field++)
		mad_write(mad, field->first_bit, field->bits, load(message, field) >> field->shift);
}

static void read_fields(struct cm_message *message, const struct field *field, const uint8_t *mad)
{
	for (; field->bits; field++)
		store(message, field, mad_read(mad, field->first_bit, field->bits) << field->shift);
}

static bool is_timeout(const struct cm_message *message)
{
	return message->kind == MAD_REJ && message->reason == CM_REASON_TIMEOUT;
}

static void write_addresses(const struct cm_path *path, uint8_t *ip_header)
{
	/* An IPv4 address is the last 4 of the 16 bytes, and the first 12 stay zero. */
	size_t skipped = gid_is_ipv4(&path->remote.address) ? 12 : 0;

	/* The IP version, in the high four bits. */
	ip_header[1] = skipped ? 0x40 : 0x60;
	memcpy(ip_header + IP_HEADER_SOURCE + skipped, path->local.address.raw + skipped,
	       16 - skipped);
	memcpy(ip_header + IP_HEADER_DESTINATION + skipped, path->remote.address.raw + skipped,
	       16 - skipped);
}

void cm_message_encode(const struct cm_message *message, uint8_t mad[MAD_BYTES])
{
	const struct layout *layout = &layouts[message->kind];

	memset(mad, 0, MAD_BYTES);
	mad_write(mad, 0, 32, MAD_PREFIX);
	write_fields(message, header, mad);
	write_fields(message, layout->fields, mad);
	if (is_timeout(message))
		write_fields(message, rej_on_timeout, mad);
	memcpy(mad + MAD_BYTES - layout->private_data_size, message->private_data,
	       layout->private_data_size);
	if (layout->ip_header)
		write_addresses(&message->path, mad + layout->ip_header);
	if (message->kind == MAD_REQ) {
		memcpy(mad + REQ_LOCAL_GID, &message->path.local.gid, sizeof(struct gid));
		memcpy(mad + REQ_REMOTE_GID, &message->path.remote.gid, sizeof(struct gid));
	}
}

static void read_addresses(struct cm_path *path, const uint8_t *mad, const uint8_t *ip_header)
{
	unsigned ip_version = ip_header[1] >> 4;

	/* Port space 0 marks a service that is not an IP service, so that no listener matches. */
	if (mad_read(mad, SERVICE_ID * 8, 32) || ip_header[0] ||
	    (ip_version != 4 && ip_version != 6))
		path->port_space = 0;
	path->local.address = mad_read_address(ip_header, IP_HEADER_SOURCE);
	path->remote.address = mad_read_address(ip_header, IP_HEADER_DESTINATION);
}

bool cm_message_decode(struct cm_message *message, const uint8_t *mad, uint32_t length)
{
	memset(message, 0, sizeof(*message));
	if (length != MAD_BYTES || mad_read(mad, 0, 32) != MAD_PREFIX)
		return false;
	read_fields(message, header, mad);
	if (message->kind < MAD_REQ || message->kind > MAD_SIDR_REP)
		return false;

	const struct layout *layout = &layouts[message->kind];

	read_fields(message, layout->fields, mad);
	if (is_timeout(message))
		read_fields(message, rej_on_timeout, mad);
	memcpy(message->private_data, mad + MAD_BYTES - layout->private_data_size,
	       layout->private_data_size);
	if (layout->ip_header)
		read_addresses(&message->path, mad, mad + layout->ip_header);
	if (message->kind == MAD_REQ) {
		memcpy(&message->path.local.gid, mad + REQ_LOCAL_GID, sizeof(struct gid));
		memcpy(&message->path.remote.gid, mad + REQ_REMOTE_GID, sizeof(struct gid));
	}
	return true;
}
