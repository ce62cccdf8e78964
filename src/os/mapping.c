/* Reads the list of this process's mappings, and checks that a range is accessible. */
#include "os/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

enum {
	POPULATE_LIMIT = 256 * 1024, /* a range up to this size is simply faulted in */
	FIELDS_SIZE = 128,           /* of a line of the maps, without its path */
};

bool mapping_reader_open(struct mapping_reader *reader)
{
	reader->filled = reader->next = 0;
	reader->fd =
		(int)syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
	return reader->fd >= 0;
}

void mapping_reader_close(struct mapping_reader *reader)
{
	syscall(SYS_close, reader->fd);
}

static bool read_fields(struct mapping_reader *reader, char fields[FIELDS_SIZE])
{
	for (size_t length = 0;;) {
		if (reader->next == reader->filled) {
			long count = syscall(SYS_read, reader->fd, reader->buffer,
			                     sizeof(reader->buffer));

			if (count <= 0)
				return false;
			reader->filled = (size_t)count;
			reader->next = 0;
		}
		fields[length] = reader->buffer[reader->next++];
		if (fields[length] == '\n')
			return true;
		length += length < FIELDS_SIZE - 1;
	}
}

/* A line is "START-END rwxp OFFSET MAJOR:MINOR INODE PATH". */
bool mapping_reader_next(struct mapping_reader *reader, struct mapping *mapping)
{
	char fields[FIELDS_SIZE] = "";
	char *rest;

	if (!read_fields(reader, fields))
		return false;
	mapping->range.start = strtoul(fields, &rest, 16);
	mapping->range.end = strtoul(rest + 1, &rest, 16);
	mapping->is_readable = rest[1] == 'r';
	mapping->is_writable = rest[2] == 'w';
	mapping->is_shared = rest[4] == 's';
	mapping->file_offset = strtoull(rest + 5, &rest, 16);

	unsigned major = (unsigned)strtoul(rest, &rest, 16);
	unsigned minor = (unsigned)strtoul(rest + 1, &rest, 16);

	mapping->device = makedev(major, minor);
	mapping->inode = strtoull(rest, NULL, 10);
	return true;
}

/*
 * Checks the range against /proc's list of mappings. This is for kernels before 5.14, which lack
 * MADV_POPULATE.
 */
static bool maps_allow_access(struct range pages, bool writable)
{
	struct mapping_reader reader;
	struct mapping mapping;

	/* Without the list, holes can still be found. */
	if (!mapping_reader_open(&reader))
		return syscall(SYS_msync, pages.start, range_length(pages), MS_ASYNC) == 0;
	while (pages.start < pages.end && mapping_reader_next(&reader, &mapping)) {
		if (mapping.range.end <= pages.start)
			continue;
		if (mapping.range.start > pages.start ||
		    !(writable ? mapping.is_writable : mapping.is_readable))
			break;
		pages.start = mapping.range.end;
	}
	mapping_reader_close(&reader);
	return pages.start >= pages.end;
}

/* File systems in memory, such as tmpfs and hugetlbfs, have major number 0. */
bool mapping_shares_disk_file(void *address, size_t length)
{
	uintptr_t start = (uintptr_t)address;
	struct mapping_reader reader;
	struct mapping mapping;
	bool is_found = false;

	if (!mapping_reader_open(&reader))
		return false;
	while (!is_found && mapping_reader_next(&reader, &mapping) &&
	       mapping.range.start < start + length)
		is_found = mapping.range.end > start && mapping.is_shared && major(mapping.device);
	mapping_reader_close(&reader);
	return is_found;
}

static bool populate(uintptr_t start, size_t length, bool writable)
{
	return syscall(SYS_madvise, start, length,
	               writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0;
}

/*
 * Whether the range lies within one mapping. It asks mremap() to grow the range over the next page,
 * which the caller knows to be mapped. That always fails, and with ENOMEM only if the range is one
 * mapping.
 */
static bool is_one_mapping(uintptr_t start, size_t length)
{
	return syscall(SYS_mremap, start, length, length + (size_t)getpagesize(), 0) < 0 &&
	       errno == ENOMEM;
}

/* One page is checked for each mapping. NOLINTNEXTLINE(misc-no-recursion) */
static bool is_accessible(uintptr_t start, size_t length, bool writable)
{
	size_t page = (size_t)getpagesize();
	size_t half = page_floor(length / 2);

	if (length <= POPULATE_LIMIT)
		return populate(start, length, writable);
	if (!populate(start + length - page, page, writable))
		return false;
	if (is_one_mapping(start, length - page))
		return populate(start + length - 2 * page, page, writable);
	return is_accessible(start, half, writable) &&
	       is_accessible(start + half, length - half, writable);
}

int mapping_check_access(void *address, size_t length, bool writable)
{
	struct range pages =
		pages_around((struct range){ (uintptr_t)address, (uintptr_t)address + length });

	if (pages.end < pages.start)
		return EFAULT;
	if (is_accessible(pages.start, range_length(pages), writable))
		return 0;
	/*
	 * If even an empty range fails, the kernel lacks MADV_POPULATE, so read the list instead.
	 */
	return !populate(0, 0, writable) && maps_allow_access(pages, writable) ? 0 : EFAULT;
}

int mapping_populate(void *address, size_t length, bool writable)
{
	uintptr_t start = page_floor((uintptr_t)address);
	int error = mapping_check_access(address, length, writable);

	if (!error)
		(void)populate(start, (uintptr_t)address + length - start, writable);
	return error;
}
