/*
 * What UDP allows RoCE, with no ACK and no copy of ours: batches of full packets, each with a CRC
 * made at one end and checked at the other. The sender prints the Gb/s of payload that arrived.
 */
#include <arpa/inet.h>
#include <isa-l/crc.h>
#include <netinet/udp.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "common.h"

enum {
	PAYLOAD = 4096,
	COVERED = 12 + PAYLOAD,
	PACKET = COVERED + 4,
	BATCH = 15, /* the most that 64 KiB holds */
};
static const double SAMPLE_NS = 300e6;

static uint8_t packets[BATCH + 1][PACKET];

static void set(int fd, int level, int option, int value)
{
	if (setsockopt(fd, level, option, &value, sizeof(value)))
		err(1, "setsockopt");
}

static void send_until_told(int fd)
{
	double gbps;

	set(fd, SOL_UDP, UDP_SEGMENT, PACKET);
	while (recv(fd, &gbps, sizeof(gbps), MSG_DONTWAIT) != sizeof(gbps)) {
		for (int batch = 0; batch < 16; batch++) {
			for (int i = 0; i < BATCH; i++) {
				uint32_t crc = crc32_gzip_refl(0, packets[i], COVERED);

				memcpy(packets[i] + COVERED, &crc, sizeof(crc));
			}
			(void)send(fd, packets, (size_t)BATCH * PACKET, 0);
		}
	}
	printf("%f\n", gbps);
}

static void receive_a_sample(int fd)
{
	struct sockaddr_in sender;
	socklen_t size = sizeof(sender);
	double bits = 0;

	set(fd, SOL_UDP, UDP_GRO, 1);
	if (recvfrom(fd, packets, sizeof(packets), 0, (struct sockaddr *)&sender, &size) < 0)
		err(1, "recvfrom");

	double start_ns = now_ns();

	while (now_ns() - start_ns < SAMPLE_NS) {
		ssize_t length = recv(fd, packets, sizeof(packets), MSG_DONTWAIT);

		for (ssize_t i = 0; i < length / PACKET; i++) {
			uint32_t crc = crc32_gzip_refl(0, packets[i], COVERED);

			if (memcmp(packets[i] + COVERED, &crc, sizeof(crc)) != 0)
				errx(1, "a CRC is wrong");
			bits += PAYLOAD * 8;
		}
	}

	double gbps = bits / (now_ns() - start_ns);

	(void)sendto(fd, &gbps, sizeof(gbps), 0, (struct sockaddr *)&sender, size);
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	if (argc != 4 || inet_pton(AF_INET, argv[1], &address.sin_addr) != 1)
		errx(2, "usage: %s ADDRESS PORT send|receive", argv[0]);

	bool sends = strcmp(argv[3], "send") == 0;

	address.sin_port = htons(parse_number(argv[2], 1));
	if (fd < 0 || (sends ? connect : bind)(fd, (struct sockaddr *)&address, sizeof(address)))
		err(1, "%s", argv[1]);
	set(fd, SOL_SOCKET, SO_RCVBUF, 4 << 20);
	(sends ? send_until_told : receive_a_sample)(fd);
	return 0;
}
