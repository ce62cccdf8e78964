#include "util/mapping.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/lock.h"

/* Up to here, faulting the pages in is quicker than reading the list of mappings. */
enum {
	POPULATE_LIMIT = 256 * 1024
};

/* Each line starts "START-END rw", and the lines are in address order. */
static bool maps_cover(FILE *maps, uintptr_t start, uintptr_t end, bool writable)
{
	char *line = NULL;
	size_t size = 0;

	while (start < end && getline(&line, &size, maps) > 0) {
		char *rest;
		uintptr_t low = strtoul(line, &rest, 16);
		uintptr_t high = strtoul(rest + 1, &rest, 16);

		if (high <= start)
			continue;
		if (low > start || (writable ? rest[2] != 'w' : rest[1] != 'r'))
			break;
		start = high;
	}
	free(line);
	return start >= end;
}

static bool is_accessible(char *start, size_t length, bool writable)
{
	int populate = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
	bool small = length <= POPULATE_LIMIT;

	/* A failure settles nothing yet: kernels before 5.14 lack the call. */
	if (small && madvise(start, length, populate) == 0)
		return true;
	if (small && errno != EINVAL)
		return false;

	FILE *maps = fopen("/proc/self/maps", "re");

	/* With no /proc or no descriptor to spare, we can still find holes. */
	if (!maps)
		return msync(start, length, MS_ASYNC) == 0;

	bool covered = maps_cover(maps, (uintptr_t)start, (uintptr_t)start + length, writable);

	(void)fclose(maps);
	return covered;
}

int mapping_check(void *address, size_t length, bool writable)
{
	size_t into_page = (uintptr_t)address % (uintptr_t)getpagesize();
	int cancel = cancel_disable();
	bool accessible = is_accessible((char *)address - into_page, length + into_page, writable);

	cancel_restore(cancel);
	return accessible ? 0 : EFAULT;
}
