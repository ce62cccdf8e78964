/*
 * The model of memory. Each buffer serves one purpose and is never used again, so the model knows
 * what every byte may hold and whether a device may touch it. Copies are checked as the device
 * makes them. A buffer that may no longer be written is also compared at the end, which catches
 * the stores that are no copies, and the kernel's copies to on-demand regions.
 */
#pragma once

#include "world.h"

enum {
	MAX_BUFFER_BYTES = 10000,
	UNMAPPED_ADDRESS = 64, /* Linux maps nothing in the first page */
};

struct region {
	struct drv_mr mr;
	struct host *host;
	uint64_t shift; /* from an address to its iova */
	bool is_registered;
	bool is_relaxed;  /* IBV_ACCESS_RELAXED_ORDERING */
	bool is_implicit; /* paged on demand, over the whole address space */
	struct drv_dm dm; /* `bytes` is NULL unless the region lies in device memory */
};

enum permission {
	MAY_READ = 1 << 0,
	MAY_WRITE = 1 << 1,
};

struct buffer {
	struct region *region;
	uint8_t *bytes;
	uint32_t length;
	const uint8_t *content;       /* optional: each byte is 0 or is this one's */
	const uint8_t *other_content; /* optional: or else it is this one's */
	struct buffer *written_after; /* the target of the previous WRITE on the same RC QP */
	unsigned permissions;         /* the device's */
	unsigned users;               /* WRs of its own host that have not completed */
};

void model_create(void);
/* Deregisters the regions, and compares all memory. */
void model_destroy(void);

/* Each host has a region that lasts, and one that is deregistered now and then. */
struct region *region_of(const struct host *host, bool is_fleeting);
/* Returns 0, or EBUSY if a window is bound to the fleeting region. */
int region_replace(struct host *host);
/* The same by re-registration, to addresses that none of its old buffers had. */
int region_move(struct host *host);
/* Re-registers either region with another length, which no WR may notice. */
void region_extend(struct host *host);
/* Prefetches from either region, which succeeds only if it is paged on demand. */
void region_prefetch(struct host *host);

/* Whether to stop the workload, so that there is memory left to finish what it began. */
bool model_is_nearly_full(void);

/* Bytes that are never 0, and unlike those of other calls. */
const uint8_t *new_content(void);

/* It holds zeroes. */
struct buffer *buffer_create(struct region *region, uint32_t length, const uint8_t *content,
                             unsigned permissions);
void buffer_fill(struct buffer *buffer);
void buffer_forbid(struct buffer *buffer, unsigned permissions);
bool buffer_is_full(const struct buffer *buffer);
/* Whether each byte is from one of its two contents. */
bool buffer_is_mixed(const struct buffer *buffer);
/* Whether this target of a WRITE, and those of all the WRITEs before it, are full. */
bool writes_have_landed(const struct buffer *newest);
bool bytes_are_zero(const uint8_t *bytes, size_t length);

static inline uint64_t buffer_iova(const struct buffer *buffer)
{
	return (uintptr_t)buffer->bytes + buffer->region->shift;
}

static inline uint64_t buffer_word(const struct buffer *buffer)
{
	uint64_t word;

	memcpy(&word, buffer->bytes, sizeof(word));
	return word;
}
