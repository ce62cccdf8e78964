#include "changes.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness/harness.h"

enum {
	READ_WRITE = PROT_READ | PROT_WRITE,
	ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS,
	HALF = REGION_BYTES / 2,
	QUARTER = REGION_BYTES / 4,
	BLOCK_BYTES = 40 << 20, /* every allocator gives it a mapping of its own */
};

static void fill_as_new(struct memory *memory, uint8_t *start, size_t length)
{
	memory->unregistered = memset(start, NEW_BYTE, length);
	memory->unregistered_bytes = length;
}

static void map_anew(struct memory *memory, uint8_t *start, size_t length)
{
	require(mmap(start, length, READ_WRITE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == start);
	fill_as_new(memory, start, length);
}

static void map_private(struct memory *memory)
{
	memory->start = map_memory(REGION_BYTES);
}

/* The region spans three mappings. */
static void map_in_pieces(struct memory *memory)
{
	map_private(memory);
	require(mmap(memory->start + QUARTER, QUARTER, READ_WRITE,
	             MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
}

static void map_file(struct memory *memory)
{
	memory->fd = memfd_create("region", 0);
	require(memory->fd >= 0 && ftruncate(memory->fd, REGION_BYTES) == 0);
	memory->start = mmap(NULL, REGION_BYTES, READ_WRITE, MAP_SHARED, memory->fd, 0);
	require(memory->start != MAP_FAILED);
}

static void attach_segment(struct memory *memory)
{
	int id = shmget(IPC_PRIVATE, REGION_BYTES, 0600);

	memory->start = shmat(id, NULL, 0);
	memory->handle = shmat(id, NULL, 0);
	require(shmctl(id, IPC_RMID, NULL) == 0 && memory->handle != MAP_FAILED);
}

static void allocate_mapped_block(struct memory *memory)
{
	require((memory->start = malloc(BLOCK_BYTES)));
}

static void raise_break(struct memory *memory)
{
	size_t page = (size_t)getpagesize();

	/* The allocator gets what it will need beforehand, so that it leaves the break to us. */
	mallopt(M_TOP_PAD, 16 << 20);
	mallopt(M_TRIM_THRESHOLD, 64 << 20);
	for (void *end = sbrk(0); sbrk(0) == end;)
		require((memory->handle = malloc(page)));
	sbrk((intptr_t)(-(uintptr_t)sbrk(0) % page));
	memory->start = sbrk(REGION_BYTES);
}

static void load_module(struct memory *memory)
{
	char path[4096];

	(void)snprintf(path, sizeof(path), "%s/lib/libpinning_plugin.so", getenv("TEST_BUILD"));
	require((memory->handle = dlopen(path, RTLD_NOW)));
	require((memory->start = dlsym(memory->handle, "plugin_memory")));
}

static void unmap(struct memory *memory)
{
	require(munmap(memory->start, REGION_BYTES) == 0);
}

static void unmap_and_map(struct memory *memory)
{
	unmap(memory);
	map_anew(memory, memory->start, REGION_BYTES);
}

static void unmap_middle(struct memory *memory)
{
	require(munmap(memory->start + QUARTER, HALF) == 0);
	map_anew(memory, memory->start + QUARTER, HALF);
}

static void unmap_through_syscall(struct memory *memory)
{
	require(syscall(SYS_munmap, memory->start, REGION_BYTES) == 0);
	map_anew(memory, memory->start, REGION_BYTES);
}

static void unmap_file(struct memory *memory)
{
	memory->view = mmap(NULL, REGION_BYTES, PROT_READ, MAP_SHARED, memory->fd, 0);
	unmap_and_map(memory);
}

static void map_over(struct memory *memory)
{
	require(mmap(memory->start, REGION_BYTES, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) ==
	        memory->start);
	fill_as_new(memory, memory->start, REGION_BYTES);
}

static void fail_to_map_over(struct memory *memory)
{
	require(mmap(memory->start, REGION_BYTES, READ_WRITE, MAP_PRIVATE | MAP_FIXED, -1, 0) ==
	        MAP_FAILED);
	memory->view = memory->start;
}

static void discard(struct memory *memory)
{
	require(madvise(memory->start, REGION_BYTES, MADV_DONTNEED) == 0);
	require(memory->start[0] == 0 && memory->start[REGION_BYTES - 1] == 0);
	fill_as_new(memory, memory->start, REGION_BYTES);
}

static void discard_shared(struct memory *memory)
{
	require(madvise(memory->start, REGION_BYTES, MADV_DONTNEED) == 0);
	memory->view = memory->start;
}

static void move_away(struct memory *memory)
{
	memory->view = mremap(memory->start, REGION_BYTES, REGION_BYTES,
	                      MREMAP_MAYMOVE | MREMAP_FIXED, map_memory(REGION_BYTES));
	require(memory->view != MAP_FAILED);
	map_anew(memory, memory->start, REGION_BYTES);
}

static void move_away_and_unmap(struct memory *memory)
{
	move_away(memory);
	require(munmap(memory->view, REGION_BYTES) == 0);
	memory->view = NULL;
}

static void move_other_over(struct memory *memory)
{
	require(mremap(map_memory(REGION_BYTES), REGION_BYTES, REGION_BYTES,
	               MREMAP_MAYMOVE | MREMAP_FIXED, memory->start) == memory->start);
	fill_as_new(memory, memory->start, REGION_BYTES);
}

static void shrink(struct memory *memory)
{
	require(mremap(memory->start, REGION_BYTES, HALF, 0) == memory->start);
	map_anew(memory, memory->start + HALF, HALF);
}

static void detach(struct memory *memory)
{
	require(shmdt(memory->start) == 0);
	map_anew(memory, memory->start, REGION_BYTES);
	memory->view = memory->handle;
}

static void lower_break(struct memory *memory)
{
	require(sbrk(-REGION_BYTES) == memory->start + REGION_BYTES);
	require(sbrk(REGION_BYTES) == memory->start);
	fill_as_new(memory, memory->start, REGION_BYTES);
}

static void use_static_data(struct memory *memory)
{
	static uint8_t data[REGION_BYTES + 2 * 65536];

	memory->start = data + 65536;
}

static void fail_to_lower_break(struct memory *memory)
{
	void *end = sbrk(0);

	require(brk(memory->start - 4096) == 0 && sbrk(0) == end);
	memory->view = memory->start;
}

static void protect(struct memory *memory)
{
	require(mprotect(memory->start, REGION_BYTES, PROT_READ) == 0);
	memory->view = memory->start;
}

/* MADV_REMOVE is refused for private memory. */
static void protect_and_fail_to_remove(struct memory *memory)
{
	protect(memory);
	require(madvise(memory->start, REGION_BYTES, MADV_REMOVE) == -1);
}

/* A second mapping of the locked page would exceed the limit, so the kernel refuses one. */
static void protect_at_lock_limit(struct memory *memory)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct capabilities[2];
	size_t page = (size_t)getpagesize();
	struct rlimit limit;

	require(syscall(SYS_capget, &header, capabilities) == 0);
	capabilities[0].effective &= ~(1U << CAP_IPC_LOCK);
	require(syscall(SYS_capset, &header, capabilities) == 0);
	require(getrlimit(RLIMIT_MEMLOCK, &limit) == 0);
	require(syscall(SYS_mlock, memory->start, page) == 0);
	require(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ page, limit.rlim_max }) == 0);
	protect(memory);
	require(mprotect(memory->start, REGION_BYTES, READ_WRITE) == 0);
	require(setrlimit(RLIMIT_MEMLOCK, &limit) == 0);
}

static void hide(struct memory *memory)
{
	require(mprotect(memory->start, REGION_BYTES, PROT_NONE) == 0);
}

static void hide_and_unmap(struct memory *memory)
{
	hide(memory);
	unmap_and_map(memory);
}

static void hide_and_restore(struct memory *memory)
{
	require(mprotect(memory->start + QUARTER, HALF, PROT_NONE) == 0);
	require(mprotect(memory->start, REGION_BYTES, READ_WRITE) == 0);
	memory->view = memory->start;
}

static void cut_file(struct memory *memory)
{
	require(ftruncate(memory->fd, QUARTER) == 0);
}

static void reopen_file(struct memory *memory)
{
	char path[64];

	(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", memory->fd);

	FILE *file = fopen(path, "w");

	require(file && fclose(file) == 0 && ftruncate(memory->fd, REGION_BYTES) == 0);
	fill_as_new(memory, memory->start, REGION_BYTES);
}

static void punch_hole(struct memory *memory)
{
	require(fallocate(memory->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, QUARTER, HALF) ==
	        0);
	fill_as_new(memory, memory->start + QUARTER, HALF);
}

static void free_and_allocate(struct memory *memory)
{
	free(memory->start);
	fill_as_new(memory, malloc(BLOCK_BYTES), REGION_BYTES);
}

static void grow_block(struct memory *memory)
{
	uint8_t last = memory->start[REGION_BYTES - 1];
	uint8_t *larger = realloc(memory->start, 2 * (size_t)BLOCK_BYTES);

	require(larger && larger[REGION_BYTES - 1] == last);
	fill_as_new(memory, malloc(BLOCK_BYTES), REGION_BYTES);
	memory->handle = larger;
}

static void shrink_block(struct memory *memory)
{
	uint8_t *half = memory->start + HALF - (uintptr_t)memory->start % (size_t)getpagesize();

	require((memory->handle = realloc(memory->start, QUARTER)));
	map_anew(memory, half, QUARTER);
}

static void unload_module(struct memory *memory)
{
	require(dlclose(memory->handle) == 0);
	map_anew(memory, memory->start, REGION_BYTES);
}

const struct change changes[] = {
	{ "munmap", map_private, unmap },
	{ "munmap and mmap", map_private, unmap_and_map },
	{ "munmap of the middle", map_private, unmap_middle },
	{ "munmap of three mappings", map_in_pieces, unmap_and_map },
	{ "munmap through syscall()", map_private, unmap_through_syscall },
	{ "munmap of a file", map_file, unmap_file },
	{ "mmap over it", map_private, map_over },
	{ "an mmap over it that fails", map_in_pieces, fail_to_map_over },
	{ "MADV_DONTNEED", map_private, discard },
	{ "MADV_DONTNEED of a file", map_file, discard_shared },
	{ "mremap away", map_private, move_away },
	{ "mremap away, and munmap", map_private, move_away_and_unmap },
	{ "mremap over it", map_private, move_other_over },
	{ "mremap to half", map_private, shrink },
	{ "shmdt", attach_segment, detach },
	{ "mprotect", map_private, protect },
	{ "mprotect of a file", map_file, protect },
	{ "mprotect, and an madvise that fails", map_private, protect_and_fail_to_remove },
	{ "mprotect of a locked file, and back", map_file, protect_at_lock_limit },
	{ "PROT_NONE", map_in_pieces, hide },
	{ "PROT_NONE, and munmap", map_private, hide_and_unmap },
	{ "PROT_NONE, and back", map_private, hide_and_restore },
	{ "ftruncate", map_file, cut_file },
	{ "fopen for writing", map_file, reopen_file },
	{ "a punched hole", map_file, punch_hole },
	{ "free", allocate_mapped_block, free_and_allocate },
	{ "realloc to more", allocate_mapped_block, grow_block },
	{ "realloc to less", allocate_mapped_block, shrink_block, .needs_glibc = true },
	{ "dlclose", load_module, unload_module, .loses_pages = true, .needs_glibc = true },
	{ "a brk below the heap", use_static_data, fail_to_lower_break, .needs_glibc = true },
	/* Last, since it leaves the heap with room for any block. */
	{ "sbrk", raise_break, lower_break, .needs_glibc = true },
};

const size_t change_count = COUNT_OF(changes);
