/* The Internet checksum, for IP and UDP headers. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* RFC 1071, over an even number of bytes. Over a header with a right checksum, it is 0. */
static inline uint16_t internet_checksum(const void *data, size_t length)
{
	uint32_t sum = 0;

	for (size_t i = 0; i < length; i += 2) {
		uint16_t word;

		memcpy(&word, (const char *)data + i, sizeof(word));
		sum += word;
	}
	sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t) ~(sum + (sum >> 16));
}
