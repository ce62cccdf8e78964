/* The ring between two processes. Neither side may believe what the other wrote. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "link/shm_ring.h"
#include "support/test.h"

static struct ring_memory *memory;
static struct ring_writer writer;
static struct ring_reader reader;

static void open_ring(void)
{
	ring_unmap(memory);
	assert_int_equal(ring_create(&memory, NULL), 0);
	writer = (struct ring_writer){ .memory = memory };
	reader = (struct ring_reader){ .memory = memory };
}

/* Returns whether there was room. The payload repeats the PSN's low byte. */
static bool put(enum packet_opcode opcode, uint32_t length)
{
	struct packet packet = {
		.opcode = opcode, .mtu_log2 = 12, .psn = writer.packets, .length = length
	};
	void *payload = ring_reserve(&writer, &packet);

	if (!payload)
		return false;
	memset(payload, (uint8_t)packet.psn, length);
	ring_commit(&writer, &packet);
	return true;
}

static enum ring_state take(void)
{
	uint32_t due = reader.packets;
	struct packet packet;
	const void *payload;
	enum ring_state state = ring_read(&reader, &packet, &payload);

	if (state != RING_PACKET)
		return state;
	assert_int_equal(packet.psn, due);
	if (packet.length) {
		assert_int_equal(((const uint8_t *)payload)[0], (uint8_t)due);
		assert_int_equal(((const uint8_t *)payload)[packet.length - 1], (uint8_t)due);
	}
	ring_release(&reader);
	return state;
}

TEST(packets_of_any_size_cross_a_full_ring_whole_and_in_order)
{
	uint32_t seed = 1;

	open_ring();
	while (writer.packets < 3 * RING_SLOTS) {
		uint32_t most = random_below(&seed, 2) ? RING_MAX_PAYLOAD : 2 * RING_SMALL_PAYLOAD;
		uint32_t length = random_below(&seed, most + 1);

		while (!put(PACKET_SEND, length))
			assert_int_equal(take(), RING_PACKET);
	}
	while (reader.packets != writer.packets)
		assert_int_equal(take(), RING_PACKET);
	assert_int_equal(take(), RING_EMPTY);
	assert_false(ring_is_broken(&writer));
}

TEST(a_ring_full_of_requests_has_room_for_acknowledgements)
{
	open_ring();
	while (put(PACKET_SEND, 0))
		;
	assert_int_equal(writer.packets, RING_SLOTS - RING_CONTROL_SLOTS);
	while (put(PACKET_ACK, 0))
		;
	assert_int_equal(writer.packets, RING_SLOTS);
}

static struct ring_slot *one_good_slot(void)
{
	open_ring();
	assert_true(put(PACKET_SEND, 1000));
	return &memory->slots[0];
}

static void expect_garbage(void)
{
	assert_int_equal(take(), RING_GARBAGE);
	assert_int_equal(reader.packets, 0);
}

TEST(the_reader_refuses_a_slot_that_is_garbage)
{
	one_good_slot();
	assert_int_equal(take(), RING_PACKET);

	one_good_slot()->stamp = 2;
	expect_garbage();
	one_good_slot()->position = RING_BYTES - 999;
	expect_garbage();
	one_good_slot()->packet.length = RING_MAX_PAYLOAD + 1;
	expect_garbage();
	one_good_slot()->packet.opcode = UINT8_MAX;
	expect_garbage();
	one_good_slot()->packet.transport = PACKET_UD + 1;
	expect_garbage();
	one_good_slot()->packet.psn = 1 << 24;
	expect_garbage();
	one_good_slot()->packet.mtu_log2 = 7;
	expect_garbage();
	one_good_slot()->packet.mtu_log2 = 13;
	expect_garbage();
}

TEST(the_writer_disbelieves_a_reader_that_claims_too_much)
{
	one_good_slot();
	assert_false(ring_is_broken(&writer));
	memory->consumed = 2;
	assert_true(ring_is_broken(&writer));
	memory->consumed = (uint64_t)(writer.bytes + CACHE_LINE) << 32 | 1;
	assert_true(ring_is_broken(&writer));
}

static int map_file(off_t size, int seals)
{
	struct ring_memory *mapped = NULL;
	int fd = memfd_create("ring", MFD_ALLOW_SEALING);

	assert_int_equal(ftruncate(fd, size), 0);
	assert_int_equal(fcntl(fd, F_ADD_SEALS, seals), 0);

	int error = ring_map(&mapped, fd);

	ring_unmap(mapped);
	close(fd);
	return error;
}

TEST(a_file_that_is_short_or_could_shrink_is_not_mapped_as_a_ring)
{
	assert_int_equal(map_file(sizeof(*memory), F_SEAL_SHRINK), 0);
	assert_int_equal(map_file(sizeof(*memory), 0), EPROTO);
	assert_int_equal(map_file(4096, F_SEAL_SHRINK), EPROTO);
}
