/*
 * Questions about this process's address space. They allocate nothing and are no cancellation
 * points, so a hook that runs inside an allocator may ask them.
 */
#pragma once

#include <sys/types.h>
#include <unistd.h>

#include "util/range_tree.h"

/* One line of /proc/PID/maps. */
struct mapping {
	struct range range;
	bool is_readable;
	bool is_writable;
	bool is_shared;
	uint64_t file_offset;
	ino_t inode; /* 0 for anonymous private memory */
	dev_t device;
};

/* Reads the mappings in address order. */
struct mapping_reader {
	int fd;
	size_t filled;
	size_t next;
	char buffer[1024];
};

/* Returns false if there is no /proc, or no descriptor to spare. */
bool mapping_reader_open(struct mapping_reader *reader);
bool mapping_reader_next(struct mapping_reader *reader, struct mapping *mapping);
void mapping_reader_close(struct mapping_reader *reader);

/*
 * Returns 0 if every byte of the range is mapped and readable, or writable if asked; otherwise
 * EFAULT. A large range is not faulted in. The process's other mappings add nothing to the cost.
 */
int mapping_check_access(void *address, size_t length, bool writable);

/* The same, but it faults in the whole range, if the kernel can. */
int mapping_populate(void *address, size_t length, bool writable);

/*
 * Whether part of the range is a shared mapping of a file on a block device. Returns false if the
 * mappings cannot be read.
 */
bool mapping_shares_disk_file(void *address, size_t length);

static inline uintptr_t page_floor(uintptr_t address)
{
	return address & -(uintptr_t)getpagesize();
}

static inline uintptr_t page_ceiling(uintptr_t address)
{
	return page_floor(address + (uintptr_t)getpagesize() - 1);
}

static inline struct range pages_around(struct range range)
{
	return (struct range){ page_floor(range.start), page_ceiling(range.end) };
}
