/* A fuzzer's input, read from the front. Past its end there are only zeroes. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct input {
	const uint8_t *next;
	size_t left;
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void take_bytes(struct input *input, void *to, size_t size)
{
	size_t there = size < input->left ? size : input->left;

	memset(to, 0, size);
	if (there)
		memcpy(to, input->next, there);
	input->next += there;
	input->left -= there;
}

static inline uint8_t take_byte(struct input *input)
{
	uint8_t byte;

	take_bytes(input, &byte, 1);
	return byte;
}

static inline uint16_t take_short(struct input *input)
{
	uint16_t high = take_byte(input);

	return (uint16_t)(high << 8 | take_byte(input));
}
