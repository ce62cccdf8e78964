/* Datagrams from the network, through the checks and the parser, into live engines. */
#include <endian.h>
#include <stdlib.h>

#include "../unit/support/rig.h"
#include "ib/wire.h"
#include "victim.h"

enum {
	IS_DATAGRAM = 1 << 0,
	KEEPS_ITS_ICRC = 1 << 1,
	IS_OVER_IPV6 = 1 << 2,
	GIVEN_BYTES = 48, /* enough for any headers; the rest are zeroes */
};

static void seal(const struct route *route, uint8_t *datagram, uint32_t length)
{
	uint32_t covered = length - ICRC_BYTES;
	uint32_t icrc = htole32(icrc_add(icrc_begin(route, datagram, length), datagram + BTH_BYTES,
	                                 covered - BTH_BYTES));

	memcpy(datagram + covered, &icrc, sizeof(icrc));
}

static void send_datagram(struct input *input, uint8_t choice)
{
	struct route route = { .source = remote->spec.gids[0],
		               .destination = local->spec.gids[0],
		               .id = choice >> 3 };
	uint32_t length = take_short(input) % (2 * WIRE_MAX_PAYLOAD);
	/* No larger than it must be, so that a sanitizer sees any step outside. */
	uint8_t *buffer = calloc(1, WIRE_HEADROOM + length);
	uint8_t *datagram = buffer + WIRE_HEADROOM;
	const uint8_t *payload;
	struct packet packet;

	if (choice & IS_OVER_IPV6)
		route.source.raw[0] = route.destination.raw[0] = 0xfd;
	take_bytes(input, datagram, min_u32(length, GIVEN_BYTES));
	if (!(choice & KEEPS_ITS_ICRC) && length >= BTH_BYTES + ICRC_BYTES)
		seal(&route, datagram, length);
	route.id = 0;
	if (wire_check(&route, datagram, length) == DROP_NONE) {
		wire_decode(&route, datagram, length, &packet, &payload);
		assert_true(packet_is_well_formed(&packet));
		victim_aim(&packet);
		rig_forge_packet(&packet, payload, true);
	}
	free(buffer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };

	victim_start(true);
	while (input.left) {
		uint8_t choice = take_byte(&input);

		if (choice & IS_DATAGRAM)
			send_datagram(&input, choice);
		else
			victim_act(&input);
	}
	victim_check_and_stop();
	return 0;
}
