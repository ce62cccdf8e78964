/* What a peer may write into a shared ring, through the reader, into live engines. */
#include <stdlib.h>

#include "../unit/support/rig.h"
#include "link/shm/ring.h"
#include "victim.h"

/* Returns false once the reader has found garbage. */
static bool pass_slot(struct input *input, struct ring_reader *reader)
{
	struct ring_slot *slot = &reader->memory->slots[reader->packets % RING_SLOTS];
	struct packet packet;
	const void *payload;

	take_bytes(input, slot, sizeof(*slot));
	slot->stamp ^= reader->packets + 1;

	enum ring_state state = ring_read(reader, &packet, &payload);

	if (state == RING_PACKET) {
		assert_true((const uint8_t *)payload >= (const uint8_t *)reader->memory->slots);
		assert_true((const uint8_t *)payload + packet.length <=
		            (const uint8_t *)(reader->memory + 1));
		victim_aim(&packet);
		rig_forge_packet(&packet, payload, false);
	}
	return state != RING_GARBAGE;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	struct ring_reader reader = { 0 };

	assert_int_equal(ring_create(&reader.memory), 0);
	victim_start(false);
	while (input.left) {
		if (take_byte(&input) % 2 == 0)
			victim_act(&input);
		else if (!pass_slot(&input, &reader))
			break;
	}
	victim_check_and_stop();
	ring_unmap(reader.memory);
	return 0;
}
