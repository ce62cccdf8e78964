/* The ways in which a program can change what is mapped under a region. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
	REGION_BYTES = 1 << 20,
	NEW_BYTE = 0x11, /* fills memory that was never registered */
};

struct memory {
	uint8_t *start; /* REGION_BYTES of it are registered */
	int fd;
	void *handle;
	/* Set by the change. */
	uint8_t *unregistered; /* what now lies at the old address, or NULL */
	size_t unregistered_bytes;
	uint8_t *view; /* where the program can still read the region's pages, or NULL */
};

struct change {
	const char *name;
	void (*allocate)(struct memory *memory);
	void (*make)(struct memory *memory);
	bool loses_pages;
	bool needs_glibc; /* its allocator, or its system calls unseen by a sanitizer */
};

extern const struct change changes[];
extern const size_t change_count;
