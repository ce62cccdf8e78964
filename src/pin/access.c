/*
 * Copies to and from registered memory that the program has since unmapped, moved or protected, and
 * reports that a WR used it.
 *
 * A pin stands for a registered region's pages. Once they are disturbed it is called indirect, and
 * its extents record where each contiguous part is now. A release is the call, such as munmap(), by
 * which the program gave pages up.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "diag/misuse.h"
#include "os/mapping.h"
#include "pin/extent.h"
#include "util/clock.h"

enum {
	LAST_WORD = 8,
	MOVE_POLL_NS = 50000,
	MOVE_POLLS = 100000, /* an mremap() that takes 5 s has gone wrong */
};

struct access {
	struct pinned memory;
	uint8_t *buffer;
	size_t length;
	bool writes;
	bool reports;
	/* The first unreported call by which the program gave up pages that this copy met. */
	struct release release;
	bool has_failed;
};

/* /proc/thread-self/mem lets a process write to its private mappings, whatever their protection. */
static bool copy_through_proc_mem(void *buffer, uintptr_t address, size_t length, bool writes)
{
	long fd = syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/mem",
	                  (writes ? O_WRONLY : O_RDONLY) | O_CLOEXEC);

	if (fd < 0)
		return false;

	long copied = syscall(writes ? SYS_pwrite64 : SYS_pread64, fd, buffer, length, address);

	syscall(SYS_close, fd);
	return copied == (long)length;
}

bool pin_copy_via_kernel(void *buffer, uintptr_t address, size_t length, bool writes,
                         bool ignores_protection)
{
	/* The kernel takes the parts in turn, so the last word lands last. */
	size_t body = length > LAST_WORD ? length - LAST_WORD : 0;
	struct iovec local = { buffer, length };
	struct iovec remote[] = { { (void *)address, body },
		                  { (void *)(address + body), length - body } };
	long copied = syscall(writes ? SYS_process_vm_writev : SYS_process_vm_readv, gettid(),
	                      &local, 1UL, remote, ARRAY_SIZE(remote), 0UL);
	/* A sandbox may forbid these calls. Then, or to get past mprotect(), use /proc. */
	bool is_forbidden = copied < 0 && errno != EFAULT;

	if (copied == (long)length)
		return true;
	if (!ignores_protection &&
	    (!is_forbidden || mapping_check_access((void *)address, length, writes)))
		return false;
	return copy_through_proc_mem(buffer, address, length, writes);
}

/*
 * Whether the program has given up the extent's pages, so that they are lost or no longer at their
 * registered address.
 */
static bool is_released(const struct extent *extent)
{
	return extent->release &&
	       ((extent->flags & EXTENT_LOST) ||
	        extent->node.range.start != (uintptr_t)extent->pin->address + extent->offset);
}

static bool copy_part(struct access *access, struct extent *extent, struct range part)
{
	size_t length = range_length(part);

	if (extent->flags & (EXTENT_LOST | EXTENT_MOVING))
		return false;
	if (!(extent->flags & (EXTENT_UNSTABLE | EXTENT_PROTECTED))) {
		if (access->writes)
			dma_copy_in_order((void *)part.start, access->buffer, length);
		else
			dma_memcpy(access->buffer, (void *)part.start, length);
		return true;
	}
	if (pin_copy_via_kernel(access->buffer, part.start, length, access->writes,
	                        extent->flags & EXTENT_PROTECTED))
		return true;
	if (extent->flags & EXTENT_UNSTABLE)
		extents_mark(part, (struct extent_filter){ .pin = extent->pin }, EXTENT_LOST, 0,
		             NULL);
	return false;
}

/* Needs the pin lock. While an mremap() of the extent is under way, drops it and waits. */
static struct extent *settled_extent_at(struct pin *pin, size_t offset)
{
	struct timespec pause = timespec_of(MOVE_POLL_NS);

	for (unsigned polls = 0;
	     (extent_at(pin, offset)->flags & EXTENT_MOVING) && polls < MOVE_POLLS; polls++) {
		pin_unlock();
		syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &pause, NULL);
		pin_lock_unless_held();
	}
	return extent_at(pin, offset);
}

static void copy_parts(struct access *access)
{
	struct pin *pin = access->memory.pin;
	size_t offset = (size_t)(access->memory.address - pin->address);

	for (size_t end = offset + access->length; offset < end && !access->has_failed;) {
		struct extent *extent = settled_extent_at(pin, offset);
		uintptr_t start = extent->node.range.start + (offset - extent->offset);
		struct range part = { start,
			              min_u64(extent->node.range.end, start + (end - offset)) };

		access->has_failed = !copy_part(access, extent, part);
		extent = extent_at(pin, offset);
		if (access->reports && is_released(extent) && !extent->release->is_reported) {
			extent->release->is_reported = true;
			access->release = *extent->release;
			access->reports = false;
		}
		access->buffer += range_length(part);
		offset += range_length(part);
	}
}

static void report(const struct access *access)
{
	const struct release *release = &access->release;
	const struct pin *pin = access->memory.pin;
	struct stack_frame caller = { .module = "?" };
	/* If something new is mapped at that address, the program may mistake it for the region. */
	bool is_stale = mapping_check_access(access->memory.address, 1, false) == 0;

	if (release->stack.depth)
		stack_locate(release->stack.addresses[0] - 1, &caller);
	misuse_at(is_stale ? MISUSE_STALE_REGION : MISUSE_REGION_RELEASED,
	          (struct misuse_site){ "registered", pin->registration },
	          (struct misuse_site){ "released", pin->registration ? &release->stack : NULL },
	          "a WR %s the region with lkey %#x after its memory at %p was released by %s() "
	          "at %s+%#" PRIxPTR ", and %s",
	          access->writes ? "wrote to" : "read from", pin->key,
	          (void *)access->memory.address, release->function,
	          caller.module ? basename(caller.module) : "?", caller.offset,
	          access->has_failed ? "failed, since the old pages could not be kept"
	                             : "used the old pages, as on an adapter");
}

static bool copy(struct access access)
{
	int saved_errno = errno;

	if (access.memory.pin->is_on_demand) {
		bool is_copied =
			pin_copy_via_kernel(access.buffer, (uintptr_t)access.memory.address,
		                            access.length, access.writes, false);

		errno = saved_errno;
		return is_copied;
	}
	if (pin_is_stale_after_fork(access.memory.pin) || !pin_lock_unless_held())
		return false;
	copy_parts(&access);
	pin_unlock();
	if (access.release.function)
		report(&access);
	errno = saved_errno;
	return !access.has_failed;
}

bool pin_read_indirect(void *to, struct pinned from, size_t length)
{
	return copy(
		(struct access){ .memory = from, .buffer = to, .length = length, .reports = true });
}

bool pin_write_indirect(struct pinned to, const void *from, size_t length)
{
	return copy((struct access){ .memory = to,
	                             .buffer = (void *)from,
	                             .length = length,
	                             .writes = true,
	                             .reports = true });
}

/* For --check: reads like pin_read_indirect(), but reports no misuse. */
bool pin_peek(void *to, struct pinned from, size_t length)
{
	return copy((struct access){ .memory = from, .buffer = to, .length = length });
}

enum pin_state pin_state_of(struct pinned memory, size_t length)
{
	size_t offset = (size_t)(memory.address - memory.pin->address);
	enum pin_state state = PIN_IN_PLACE;

	if (memory.pin->is_on_demand)
		return mapping_check_access(memory.address, length, false) ? PIN_LOST
		                                                           : PIN_IN_PLACE;
	if (pin_is_direct(memory.pin) || pin_is_stale_after_fork(memory.pin) ||
	    !pin_lock_unless_held())
		return state;
	for (size_t end = offset + length; offset < end && state != PIN_LOST;) {
		const struct extent *extent = extent_at(memory.pin, offset);

		if (extent->flags & EXTENT_LOST)
			state = PIN_LOST;
		else if (is_released(extent))
			state = PIN_RELEASED;
		offset = extent->offset + range_length(extent->node.range);
	}
	pin_unlock();
	return state;
}
