#include "scarce.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

#define HOOK __attribute__((visibility("default")))

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);

static _Thread_local long requests_left;
static _Thread_local bool has_failed;
static atomic_long blocks, mappings;

void scarce_fail(long which)
{
	requests_left = which;
	has_failed = false;
}

bool scarce_has_failed(void)
{
	return has_failed;
}

long scarce_blocks(void)
{
	return blocks;
}

long scarce_mappings(void)
{
	return mappings;
}

static bool fails(int error)
{
	if (requests_left == 0 || --requests_left > 0)
		return false;
	errno = error;
	return has_failed = true;
}

static void *counted(void *block)
{
	blocks += block != NULL;
	return block;
}

HOOK void *malloc(size_t size)
{
	return fails(ENOMEM) ? NULL : counted(__libc_malloc(size));
}

HOOK void *calloc(size_t count, size_t size)
{
	return fails(ENOMEM) ? NULL : counted(__libc_calloc(count, size));
}

HOOK void *realloc(void *block, size_t size)
{
	if (!block)
		return malloc(size);
	return fails(ENOMEM) ? NULL : __libc_realloc(block, size);
}

HOOK void *aligned_alloc(size_t alignment, size_t size)
{
	return fails(ENOMEM) ? NULL : counted(__libc_memalign(alignment, size));
}

HOOK int posix_memalign(void **block, size_t alignment, size_t size)
{
	*block = aligned_alloc(alignment, size);
	return *block ? 0 : ENOMEM;
}

HOOK void free(void *block)
{
	blocks -= block != NULL;
	__libc_free(block);
}

/* All that follow take at most six words and return one, so one signature serves. */
typedef intptr_t system_call(intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t);

#define PASS(name) ((system_call *)dlsym(RTLD_NEXT, #name))(a, b, c, d, e, f)
#define DEFINE(name)                                                                          \
	HOOK intptr_t hook_##name(intptr_t a, intptr_t b, intptr_t c, intptr_t d, intptr_t e, \
	                          intptr_t f) __asm__(#name);                                 \
	intptr_t hook_##name(intptr_t a, intptr_t b, intptr_t c, intptr_t d, intptr_t e, intptr_t f)
#define SCARCE(name, error, result)                          \
	DEFINE(name)                                         \
	{                                                    \
		return fails(error) ? (result) : PASS(name); \
	}

DEFINE(mmap)
{
	intptr_t address = fails(ENOMEM) ? -1 : PASS(mmap);

	mappings += address != -1;
	return address;
}

DEFINE(munmap)
{
	mappings--;
	return PASS(munmap);
}

SCARCE(open, EMFILE, -1)
SCARCE(openat, EMFILE, -1)
SCARCE(mkostemp, EMFILE, -1)
SCARCE(socket, EMFILE, -1)
SCARCE(eventfd, EMFILE, -1)
SCARCE(epoll_create1, EMFILE, -1)
SCARCE(timerfd_create, EMFILE, -1)
SCARCE(memfd_create, EMFILE, -1)
SCARCE(pipe2, EMFILE, -1)
SCARCE(pthread_create, EAGAIN, EAGAIN)
