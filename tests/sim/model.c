#include "model.h"

#include <errno.h>

#include "ib/feth.h"
#include "pin/dma.h"

enum {
	PAGE = 1 << 16,          /* the largest that Linux has */
	ARENA_BYTES = 256 << 10, /* a larger region is slower to register */
	GRAIN = 64,
	MAX_BUFFERS = 4096,
	MAX_REGIONS = 64,
	CONTENTS = 4096,
};

static _Alignas(PAGE) uint8_t memory[MAX_HOSTS][ARENA_BYTES];

static struct arena {
	uint32_t used;
	struct region *regions[2];
	uint8_t expected[ARENA_BYTES]; /* of all that may not be written */
	struct buffer *owners[ARENA_BYTES / GRAIN];
} arenas[MAX_HOSTS];

static struct buffer buffers[MAX_BUFFERS];
static struct region regions[MAX_REGIONS];
static unsigned buffer_count, region_count, content_count;
static uint8_t contents[CONTENTS + MAX_BUFFER_BYTES];

static unsigned number_of(const struct buffer *buffer)
{
	return (unsigned)(buffer - buffers);
}

static uint8_t *expected_of(const struct buffer *buffer)
{
	unsigned host = buffer->region->host->index;

	return arenas[host].expected + (buffer->bytes - memory[host]);
}

bool writes_have_landed(const struct buffer *newest)
{
	while (newest && buffer_is_full(newest))
		newest = newest->written_after;
	return !newest;
}

/* One WRITE may overtake another only on a strict device, and only between relaxed regions. */
static void check_write_order(const struct buffer *target)
{
	for (struct buffer *earlier = target->written_after; earlier;
	     earlier = earlier->written_after) {
		if (buffer_is_full(earlier))
			continue;
		require(world.is_strict && target->region->is_relaxed &&
		                earlier->region->is_relaxed,
		        "buffer %u is written before buffer %u", number_of(target),
		        number_of(earlier));
		totals.overtaken_writes++;
	}
}

static void check_access(const uint8_t *bytes, size_t length, enum permission permission)
{
	uintptr_t offset = (uintptr_t)bytes - (uintptr_t)memory;
	const char *verb = permission == MAY_READ ? "reads" : "writes";

	if (offset >= sizeof(memory) || length == 0)
		return;

	const struct buffer *buffer =
		arenas[offset / ARENA_BYTES].owners[offset % ARENA_BYTES / GRAIN];

	require(buffer && bytes >= buffer->bytes &&
	                bytes + length <= buffer->bytes + buffer->length,
	        "a device %s outside any buffer", verb);
	require(buffer->permissions & permission, "a device %s buffer %u, which it may not touch",
	        verb, number_of(buffer));
	if (permission == MAY_WRITE)
		check_write_order(buffer);
}

static void *checked_copy(void *to, const void *from, size_t length)
{
	check_access(from, length, MAY_READ);
	check_access(to, length, MAY_WRITE);
	return memcpy(to, from, length);
}

static int register_device_memory(struct region *region, unsigned access)
{
	struct host *host = region->host;
	int error = drv_dm_create(host->device, &region->dm, ARENA_BYTES);

	if (error)
		return error;
	region->dm.bytes = memory[host->index];
	region->shift = -(uintptr_t)region->dm.bytes;
	return drv_mr_create_in_dm(&host->pd, &region->mr, &region->dm, 0, ARENA_BYTES,
	                           access | IBV_ACCESS_ZERO_BASED);
}

/* A fleeting region is moved by re-registration, so it is neither implicit nor in device memory. */
static int register_region(struct region *region, bool is_fleeting)
{
	struct drv_pd *pd = &region->host->pd;
	uint8_t *start = memory[region->host->index];
	unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
	                  IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |
	                  (region->is_relaxed ? IBV_ACCESS_RELAXED_ORDERING : 0);

	if (!is_fleeting && one_in(10))
		return register_device_memory(region, access);
	access |= IBV_ACCESS_MW_BIND | IBV_ACCESS_FLUSH_GLOBAL |
	          (one_in(8) ? IBV_ACCESS_ON_DEMAND : 0);
	region->is_implicit = !is_fleeting && (access & IBV_ACCESS_ON_DEMAND);
	if (region->is_implicit)
		return drv_mr_create(pd, &region->mr, NULL, SIZE_MAX, 0, access);
	region->shift = (uint64_t)below(3) * PAGE;
	return drv_mr_create(pd, &region->mr, start, ARENA_BYTES, (uintptr_t)start + region->shift,
	                     access);
}

/* On a dead device it stays unregistered, and nothing touches its buffers. */
static struct region *region_create(struct host *host, bool is_fleeting)
{
	struct region *region = &regions[region_count++];

	*region = (struct region){ .host = host, .is_relaxed = one_in(2) };
	region->is_registered =
		host_accepts(host, register_region(region, is_fleeting), "register memory");
	return region;
}

static void region_forbid(struct region *region)
{
	region->is_registered = false;
	for (unsigned i = 0; i < buffer_count; i++)
		if (buffers[i].region == region)
			buffer_forbid(&buffers[i], MAY_READ | MAY_WRITE);
}

static int region_destroy(struct region *region)
{
	require(!region->dm.bytes || !region->is_registered || drv_dm_destroy(&region->dm) == EBUSY,
	        "device memory is freed under its region");

	int error = region->is_registered ? drv_mr_destroy(&region->mr) : 0;

	require(!region->dm.bytes || !drv_dm_destroy(&region->dm), "device memory stays busy");
	if (!error)
		region_forbid(region);
	return error;
}

struct region *region_of(const struct host *host, bool is_fleeting)
{
	return arenas[host->index].regions[is_fleeting];
}

int region_replace(struct host *host)
{
	struct region **region = &arenas[host->index].regions[true];
	int error = region_destroy(*region);

	note("host %u: deregisters a region, with errno %u", host->index, error);
	if (!error)
		*region = region_create(host, true);
	return error;
}

/* Returns 0, EBUSY, or EIO from a dead device. */
static int reregister(struct region *region, uint64_t shift, uint32_t length)
{
	struct host *host = region->host;
	uint8_t *start = memory[host->index];
	int error = !region->is_registered
	                    ? EIO
	                    : drv_mr_modify(&host->pd, &region->mr, start, length,
	                                    (uintptr_t)start + shift, region->mr.extent.access);

	note("host %u: re-registers a region, with errno %u", host->index, error);
	if (error != EBUSY)
		host_accepts(host, error, "re-register memory");
	return error;
}

int region_move(struct host *host)
{
	struct region **slot = &arenas[host->index].regions[true];
	struct region *old = *slot;
	uint64_t shift = old->shift + ARENA_BYTES;
	int error = reregister(old, shift, ARENA_BYTES);

	if (error)
		return error == EBUSY ? EBUSY : 0;
	*slot = &regions[region_count++];
	**slot = *old;
	(*slot)->shift = shift;
	region_forbid(old);
	return 0;
}

void region_extend(struct host *host)
{
	struct region *region = region_of(host, one_in(2));

	if (!region->is_implicit && !region->dm.bytes)
		reregister(region, region->shift, ARENA_BYTES - below(GRAIN));
}

void region_prefetch(struct host *host)
{
	const struct region *region = region_of(host, one_in(2));
	bool misses = region->is_implicit && one_in(2);
	struct ibv_sge sge = {
		.addr = misses ? UNMAPPED_ADDRESS : (uintptr_t)memory[host->index] + region->shift,
		.length = 1 + below(MAX_BUFFER_BYTES),
		.lkey = region->mr.key,
	};
	struct drv_prefetch how = { .faults = true, .writes = one_in(2), .is_synchronous = true };
	int expected = !(region->mr.extent.access & IBV_ACCESS_ON_DEMAND) ? ENOENT
	               : misses                                           ? EFAULT
	                                                                  : 0;
	int error = drv_mr_prefetch(&host->pd, &sge, how);

	note("host %u: prefetches, with errno %u", host->index, error);
	require(error || !expected, "host %u prefetches what it cannot", host->index);
	if (error != expected)
		host_accepts(host, error, "prefetch");
}

void model_create(void)
{
	if (!contents[0]) {
		uint64_t random = 0;

		for (size_t i = 0; i < sizeof(contents); i++)
			contents[i] = (uint8_t)(1 + random_below(&random, UINT8_MAX));
	}
	buffer_count = region_count = content_count = 0;
	dma_memcpy = checked_copy;
	for_each_host(host)
		for (size_t i = 0; i < 2; i++)
			arenas[host->index].regions[i] = region_create(host, i);
}

static void compare_and_clear(struct arena *arena, uint8_t *bytes)
{
	uint32_t at = 0;

	if (memcmp(bytes, arena->expected, arena->used) != 0) {
		while (bytes[at] == arena->expected[at])
			at++;
		require(arena->owners[at / GRAIN], "a device wrote outside any buffer");
		fail("a device wrote buffer %u when it might not",
		     number_of(arena->owners[at / GRAIN]));
	}
	memset(bytes, 0, arena->used);
	memset(arena->expected, 0, arena->used);
	memset(arena->owners, 0, arena->used / GRAIN * sizeof(*arena->owners));
	arena->used = 0;
}

void model_destroy(void)
{
	for (unsigned i = 0; i < region_count; i++)
		require(!region_destroy(&regions[i]), "a region is busy with no window left");
	for_each_host(host)
		compare_and_clear(&arenas[host->index], memory[host->index]);
}

bool model_is_nearly_full(void)
{
	for_each_host(host)
		if (arenas[host->index].used > ARENA_BYTES / 3)
			return true;
	return region_count == MAX_REGIONS || buffer_count > MAX_BUFFERS / 2;
}

const uint8_t *new_content(void)
{
	return contents + content_count++ % CONTENTS;
}

struct buffer *buffer_create(struct region *region, uint32_t length, const uint8_t *content,
                             unsigned permissions)
{
	struct arena *arena = &arenas[region->host->index];
	/* Eight bytes may be the target of an atomic. */
	uint32_t start = arena->used + (length == sizeof(uint64_t) ? 0 : below(8));
	uint32_t end = align_up(start + length + 1, GRAIN);

	require(end <= ARENA_BYTES && buffer_count < MAX_BUFFERS, "the model is out of memory");

	struct buffer *buffer = &buffers[buffer_count++];

	*buffer = (struct buffer){
		.region = region,
		.bytes = memory[region->host->index] + start,
		.length = length,
		.content = content,
		.permissions = region->is_registered ? permissions : 0,
	};
	for (; arena->used < end; arena->used += GRAIN)
		arena->owners[arena->used / GRAIN] = buffer;
	note("  buffer %u: %u bytes on host %u", number_of(buffer), length, region->host->index);
	return buffer;
}

void buffer_fill(struct buffer *buffer)
{
	memcpy(buffer->bytes, buffer->content, buffer->length);
	memcpy(expected_of(buffer), buffer->content, buffer->length);
}

bool buffer_is_full(const struct buffer *buffer)
{
	return memcmp(buffer->bytes, buffer->content, buffer->length) == 0;
}

static bool has_content_at(const struct buffer *buffer, uint32_t i)
{
	return buffer->bytes[i] == buffer->content[i] ||
	       (buffer->other_content && buffer->bytes[i] == buffer->other_content[i]);
}

bool buffer_is_mixed(const struct buffer *buffer)
{
	for (uint32_t i = 0; i < buffer->length; i++)
		if (!has_content_at(buffer, i))
			return false;
	return true;
}

bool bytes_are_zero(const uint8_t *bytes, size_t length)
{
	return length == 0 || (!bytes[0] && memcmp(bytes, bytes + 1, length - 1) == 0);
}

static void check_content(const struct buffer *buffer)
{
	if (!buffer->content || buffer_is_full(buffer) ||
	    bytes_are_zero(buffer->bytes, buffer->length))
		return;
	for (uint32_t i = 0; i < buffer->length; i++)
		require(!buffer->bytes[i] || has_content_at(buffer, i),
		        "byte %u of buffer %u is one that nobody sent", i, number_of(buffer));
}

void buffer_forbid(struct buffer *buffer, unsigned permissions)
{
	if (buffer->permissions & permissions & MAY_WRITE) {
		check_content(buffer);
		memcpy(expected_of(buffer), buffer->bytes, buffer->length);
	}
	buffer->permissions &= ~permissions;
}
