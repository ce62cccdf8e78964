/* XRC's opcodes and XRCETH, against the bytes that the specification gives them. */
#include "ib/wire.h"
#include "support/test.h"

static const struct route route = {
	.source.raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 },
	.destination.raw = { [10] = 0xff, 0xff, 127, 0, 0, 2 },
};

/* `after_bth` is what must follow the BTH. Returns the packet as it is decoded again. */
static struct packet expect_wire(struct packet packet, uint8_t opcode, const uint8_t *after_bth,
                                 size_t bytes)
{
	static const uint8_t payload[16] = { 'd', 'a', 't', 'a' };
	uint8_t room[WIRE_HEADROOM + WIRE_MAX_DATAGRAM];
	uint8_t *datagram = room + WIRE_HEADROOM;
	struct route arrived = route;
	const uint8_t *decoded_payload;
	struct frame frame;

	packet.transport = PACKET_XRC;
	wire_encode(&packet, payload, &frame);

	uint32_t length = wire_assemble(&frame, &route, datagram);

	assert_int_equal(datagram[0], opcode);
	assert_memory_equal(datagram + BTH_BYTES, after_bth, bytes);
	assert_int_equal(wire_check(&arrived, datagram, length), DROP_NONE);
	wire_decode(&arrived, datagram, length, &packet, &decoded_payload);
	assert_int_equal(packet.transport, PACKET_XRC);
	return packet;
}

TEST(each_xrc_request_packet_has_an_xrceth_after_its_bth)
{
	static const uint8_t send[] = { 0, 0x12, 0x34, 0x56, 'd', 'a', 't', 'a' };
	static const uint8_t with_key[] = {
		0, 0x12, 0x34, 0x56, 0, 0, 0, 0, 0, 0, 0, 8, 0, 0, 0, 9
	};
	struct packet packet = {
		.opcode = PACKET_SEND, .srqn = 0x123456, .length = 4, .address = 8, .key = 9
	};

	assert_int_equal(expect_wire(packet, 0xa1, send, sizeof(send)).srqn, 0x123456);
	packet.flags = PACKET_FIRST | PACKET_LAST;
	assert_int_equal(expect_wire(packet, 0xa4, send, sizeof(send)).length, 4);
	packet.opcode = PACKET_WRITE;
	assert_int_equal(expect_wire(packet, 0xaa, with_key, sizeof(with_key)).key, 9);
	packet.opcode = PACKET_FETCH_ADD;
	assert_int_equal(expect_wire(packet, 0xb4, with_key, sizeof(with_key)).srqn, 0x123456);
}

TEST(an_xrc_response_has_no_xrceth)
{
	static const uint8_t aeth[] = { SYNDROME_ACK, 0, 0, 7 };
	struct packet ack = {
		.opcode = PACKET_ACK, .source_qpn = 4, .syndrome = SYNDROME_ACK, .msn = 7
	};

	assert_int_equal(expect_wire(ack, 0xb1, aeth, sizeof(aeth)).msn, 7);
}
