/*
 * Takes each frame of a capture through our parser and our encoder, and prints the numbers of those
 * that are refused or come out changed. Usage: reparse FILE
 */
#include <err.h>
#include <stdio.h>

#include "ib/wire.h"

enum {
	FILE_HEADER_BYTES = 24,
	ETHERNET_BYTES = 14,
};

/* Returns where the UDP payload starts. */
static uint8_t *read_route(uint8_t *ip, struct route *route)
{
	bool is_ipv4 = ip[0] >> 4 == 4;
	uint8_t *udp = ip + (is_ipv4 ? IPV4_HEADER_BYTES : IPV6_HEADER_BYTES);
	size_t size = is_ipv4 ? 4 : 16;

	*route = (struct route){ .source.raw = { [10] = 0xff, 0xff },
		                 .destination.raw = { [10] = 0xff, 0xff },
		                 .source_port = (uint16_t)(udp[0] << 8 | udp[1]) };
	memcpy(route->source.raw + 16 - size, udp - 2 * size, size);
	memcpy(route->destination.raw + 16 - size, udp - size, size);
	return udp + UDP_HEADER_BYTES;
}

/* The flag for path migration, and on UD the request for an ACK, mean nothing to a receiver. */
static const char *check_frame(uint8_t *frame, uint32_t frame_length)
{
	uint8_t original[WIRE_MAX_DATAGRAM];
	uint8_t again[WIRE_MAX_DATAGRAM];
	struct route route;
	uint8_t *datagram = read_route(frame + ETHERNET_BYTES, &route);
	uint32_t length = frame_length - (uint32_t)(datagram - frame);
	enum drop drop = wire_check(&route, datagram, length);
	const uint8_t *payload;
	struct packet packet;
	struct frame encoded;

	if (drop)
		return drop_name(drop);
	memcpy(original, datagram, length);
	wire_decode(&route, datagram, length, &packet, &payload);
	wire_encode(&packet, payload, &encoded);
	if (wire_assemble(&encoded, &route, again) != length)
		return "changed";
	again[1] = (again[1] & ~0x40) | (original[1] & 0x40);
	if (packet.transport == PACKET_UD)
		again[8] = original[8];
	return memcmp(original, again, length - ICRC_BYTES) ? "changed" : NULL;
}

int main(int argc, char **argv)
{
	static uint8_t frame[1 << 16];
	FILE *file = argc == 2 ? fopen(argv[1], "re") : NULL;
	unsigned count = 0;
	uint32_t header[4];

	if (!file || fseek(file, FILE_HEADER_BYTES, SEEK_SET))
		err(2, "usage: reparse FILE");
	while (fread(header, sizeof(header), 1, file) == 1 && header[2] <= sizeof(frame) &&
	       fread(frame, header[2], 1, file) == 1) {
		const char *problem = check_frame(frame, header[2]);

		count++;
		if (problem)
			printf("%u: %s\n", count, problem);
	}
	printf("%u frames\n", count);
	return fclose(file);
}
