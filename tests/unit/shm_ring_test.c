/* The ring between two processes. Neither side may believe what the other wrote. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "link/shm/ring.h"
#include "support/test.h"

static struct ring_memory *memory;
static struct ring_writer writer;
static struct ring_reader reader;
static uint32_t written, taken; /* through the ring and its backlog together */

static void open_ring(void)
{
	ring_unmap(memory);
	assert_int_equal(ring_create(&memory), 0);
	writer = (struct ring_writer){ .memory = memory };
	reader = (struct ring_reader){ .memory = memory };
	written = taken = 0;
}

/* Returns whether there was room. The payload repeats the PSN's low byte. */
static bool put_in(bool is_backlog, enum packet_opcode opcode, uint32_t length)
{
	struct packet packet = {
		.opcode = opcode, .mtu_log2 = 12, .psn = written, .length = length
	};
	void *payload = (is_backlog ? ring_reserve_backlog : ring_reserve)(&writer, &packet);

	if (!payload)
		return false;
	memset(payload, (uint8_t)packet.psn, length);
	(is_backlog ? ring_commit_backlog : ring_commit)(&writer, &packet);
	written++;
	return true;
}

static bool put(enum packet_opcode opcode, uint32_t length)
{
	return put_in(false, opcode, length);
}

static enum ring_state take(void)
{
	uint32_t due = taken;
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
	taken++;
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

TEST(packets_keep_their_order_across_the_ring_and_a_full_backlog)
{
	uint32_t seed = 1;

	open_ring();
	while (writer.backlog < 5 * RING_BACKLOG_BYTES / 2) {
		uint32_t length = random_below(&seed, RING_MAX_PAYLOAD + 1);

		while (!put(PACKET_SEND, length) && !put_in(true, PACKET_SEND, length))
			assert_int_equal(take(), RING_PACKET);
	}
	while (!ring_is_drained(&writer))
		assert_int_equal(take(), RING_PACKET);
	assert_int_equal(taken, written);
	assert_int_equal(take(), RING_EMPTY);
}

TEST(a_trimmed_ring_is_empty_and_works_on_even_where_its_stamps_wrap_round)
{
	open_ring();
	writer.packets = reader.packets = UINT32_MAX - 2 * RING_SLOTS;
	memory->consumed = writer.consumed = writer.packets;
	while (written < 3 * RING_SLOTS) {
		assert_true(put(PACKET_SEND, 100));
		assert_int_equal(take(), RING_PACKET);
		ring_trim(&writer);
		assert_int_equal(take(), RING_EMPTY);
	}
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
	one_good_slot()->packet.transport = PACKET_XRC + 1;
	expect_garbage();
	one_good_slot()->packet.psn = 1 << 24;
	expect_garbage();
	one_good_slot()->packet.mtu_log2 = 7;
	expect_garbage();
	one_good_slot()->packet.mtu_log2 = 13;
	expect_garbage();
}

static struct backlog_entry *one_good_entry(void)
{
	open_ring();
	assert_true(put_in(true, PACKET_SEND, 1000));
	return (struct backlog_entry *)memory->backlog;
}

TEST(the_reader_refuses_a_backlog_that_is_garbage)
{
	one_good_entry();
	assert_int_equal(take(), RING_PACKET);

	one_good_entry()->follows = 1;
	expect_garbage();
	one_good_entry()->packet.length = RING_MAX_PAYLOAD + 1;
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
	struct ring_pair pair = { 0 };
	int fd = memfd_create("ring", MFD_ALLOW_SEALING);

	assert_int_equal(ftruncate(fd, size), 0);
	assert_int_equal(fcntl(fd, F_ADD_SEALS, seals), 0);

	int error = ring_pair_map(&pair, fd);

	ring_unmap(pair.out);
	ring_unmap(pair.in);
	close(fd);
	return error;
}

TEST(a_file_that_is_short_or_could_shrink_is_not_mapped_as_a_ring)
{
	struct ring_pair pair;
	struct stat good;
	int fd;

	assert_int_equal(ring_pair_create(&pair, &fd), 0);
	assert_int_equal(fstat(fd, &good), 0);
	ring_unmap(pair.out);
	ring_unmap(pair.in);
	close(fd);
	assert_int_equal(map_file(good.st_size, F_SEAL_SHRINK), 0);
	assert_int_equal(map_file(good.st_size, 0), EPROTO);
	assert_int_equal(map_file(4096, F_SEAL_SHRINK), EPROTO);
}
