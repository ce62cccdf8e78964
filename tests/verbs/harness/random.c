#include "harness/harness.h"

struct random random_start(uint64_t stream)
{
	struct random mixer = { setting("TEST_SEED", 0) + stream };

	return (struct random){ random_next(&mixer) };
}

/* SplitMix64 */
uint64_t random_next(struct random *random)
{
	uint64_t value = random->state += 0x9e3779b97f4a7c15;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

size_t random_between(struct random *random, size_t lowest, size_t highest)
{
	return lowest + random_next(random) % (highest - lowest + 1);
}

/* A block repeats, at a prime distance that no page, packet or ring divides. */
void pattern_fill(void *memory, size_t length, uint64_t stream)
{
	struct random random = random_start(stream);
	uint8_t block[8191];

	for (size_t i = 0; i < sizeof(block) && i < length; i++)
		block[i] = (uint8_t)random_next(&random);
	for (size_t done = 0; done < length; done += sizeof(block))
		memcpy((char *)memory + done, block,
		       length - done < sizeof(block) ? length - done : sizeof(block));
}

void expect_pattern(const void *memory, size_t length, uint64_t stream)
{
	void *wanted = zeroed(length + 1, 1);

	pattern_fill(wanted, length, stream);
	expect_bytes(memory, wanted, length);
	free(wanted);
}

void expect_bytes(const void *memory, const void *wanted, size_t length)
{
	const uint8_t *is = memory;
	const uint8_t *should = wanted;

	if (memcmp(is, should, length) == 0)
		return;
	for (size_t i = 0; i < length; i++)
		if (is[i] != should[i])
			fail_now("byte %zu of %zu is %#x, not %#x", i, length, is[i], should[i]);
	fail_now("memory changed while it was being compared");
}
