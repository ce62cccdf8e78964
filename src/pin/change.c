/*
 * Keeps registered pages reachable when the program unmaps, moves or protects their addresses, as
 * an adapter's pinning would. The hooks in preload/ call in here before and after each such call.
 *
 * A pin stands for the pages of a registered region, and an extent is a contiguous part of one. A
 * release records the call by which the program gave pages up. An unstable extent is one that libc
 * may unmap unseen, so it is copied only through the kernel.
 */
#include "pin/change.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "diag/misuse.h"
#include "pin/extent.h"

enum {
	READ_WRITE = PROT_READ | PROT_WRITE
};

/* How the pages of one mapping are kept. */
enum keep_method {
	KEEP_IN_PLACE,
	KEEP_BY_MOVING, /* the program is left with an empty mapping */
	KEEP_BY_COPYING,
	KEEP_BY_SECOND_VIEW, /* map shared memory a second time, or else copy it */
	/* For shared memory that stays mapped, where a copy would hide the program's writes. */
	KEEP_BY_SECOND_VIEW_OR_IN_PLACE,
};

static atomic_bool captures_stacks;

void pins_prepare_hooks(void)
{
	struct stack stack;

	if (load_relaxed(&captures_stacks) || !check_option_is_on())
		return;
	stack_capture(&stack);
	captures_stacks = true;
}

static bool has_extents(struct range range, struct extent_filter filter)
{
	if (!pin_lock_unless_held())
		return false;

	bool found = extent_find(range, filter);

	pin_unlock();
	return found;
}

bool pins_overlap(struct range pages)
{
	return has_extents(pages, (struct extent_filter){ 0 });
}

bool pin_lock_if_overlapping(struct mapping_change *change, struct range range,
                             unsigned without_flags)
{
	struct stack stack = { .depth = 1, .addresses = { (uintptr_t)change->caller } };

	if (!has_extents(range, (struct extent_filter){ .without = without_flags }))
		return false;
	if (captures_stacks && change->function && !change->release)
		stack_capture(&stack);
	pin_lock_unless_held();
	if (change->function && !change->release)
		change->release = release_create(change->function, &stack);
	return true;
}

static void *copy_pages(struct range pages)
{
	void *copy = (void *)syscall(SYS_mmap, NULL, range_length(pages), READ_WRITE,
	                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);

	if (copy == MAP_FAILED)
		return copy;
	/* The kernel copies at most 2 GiB at a time. */
	for (size_t done = 0, step = 1 << 30; done < range_length(pages); done += step) {
		if (!pin_copy_via_kernel((uint8_t *)copy + done, pages.start + done,
		                         min_u64(step, range_length(pages) - done), false, true)) {
			syscall(SYS_munmap, copy, range_length(pages));
			return MAP_FAILED;
		}
	}
	return copy;
}

/* Returns where the pages are kept, and sets the flags that their extents gain. */
static void *keep_pages(struct range pages, enum keep_method keep_method, unsigned *flags)
{
	size_t length = range_length(pages);
	void *kept = MAP_FAILED;

	*flags = EXTENT_SET_ASIDE;
	if (keep_method == KEEP_BY_MOVING)
		kept = (void *)syscall(SYS_mremap, pages.start, length, length,
		                       MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
	if (keep_method == KEEP_BY_SECOND_VIEW || keep_method == KEEP_BY_SECOND_VIEW_OR_IN_PLACE) {
		kept = (void *)syscall(SYS_mremap, pages.start, 0UL, length, MREMAP_MAYMOVE);
		if (kept != MAP_FAILED && syscall(SYS_mprotect, kept, length, READ_WRITE))
			syscall(SYS_mprotect, kept, length, PROT_READ);
	}
	if (kept != MAP_FAILED || keep_method == KEEP_BY_SECOND_VIEW_OR_IN_PLACE)
		return kept;
	*flags |= EXTENT_COPY;
	return copy_pages(pages);
}

/*
 * Keeps the pages of the chain's first extents, as long as those pages are contiguous. Returns the
 * next extent.
 */
static struct extent *keep_run(struct extent *first, enum keep_method keep_method,
                               struct release *release)
{
	struct range pages = pages_around(first->node.range);
	struct extent *end = first;
	unsigned flags;

	for (; end && page_floor(end->node.range.start) <= pages.end; end = end->next_selected)
		pages.end = max_u64(pages.end, page_ceiling(end->node.range.end));

	void *kept = keep_pages(pages, keep_method, &flags);
	bool keeps_protection = keep_method == KEEP_BY_MOVING && !(flags & EXTENT_COPY);

	if (kept == MAP_FAILED && keep_method == KEEP_BY_SECOND_VIEW_OR_IN_PLACE)
		return end;
	for (struct extent *extent = first; extent != end; extent = extent->next_selected) {
		extent_set_release(extent, release);
		if (kept == MAP_FAILED || (extent->flags & EXTENT_LOST)) {
			extent->flags = EXTENT_SELECTED | EXTENT_LOST;
			continue;
		}
		extent->previous_flags = extent->flags;
		extent->flags &= EXTENT_SELECTED | (keeps_protection ? EXTENT_PROTECTED : 0);
		extent->flags |= flags;
		extent_move_to(extent, (uintptr_t)kept + (extent->node.range.start - pages.start));
	}
	return end;
}

/* `pages` lie within one mapping. */
static void keep(struct range pages, enum keep_method keep_method, struct release *release)
{
	struct extent *chain =
		keep_method ? extents_select(pages, (struct extent_filter){ 0 }) : NULL;

	for (struct extent *extent = chain; extent;)
		extent = keep_run(extent, keep_method, release);
	extents_commit(chain);
}

/*
 * Keeps the pages of each mapping in the range, by the method for its kind. Without /proc, the
 * range is assumed to be one private mapping.
 */
static void keep_each_mapping(struct range pages, enum keep_method of_private,
                              enum keep_method of_shared, struct release *release)
{
	struct mapping_reader reader;
	struct mapping mapping;

	if (!mapping_reader_open(&reader)) {
		keep(pages, of_private, release);
		return;
	}
	while (mapping_reader_next(&reader, &mapping) && mapping.range.start < pages.end)
		keep(range_intersection(pages, mapping.range),
		     mapping.is_shared ? of_shared : of_private, release);
	mapping_reader_close(&reader);
}

static void release_pages(struct mapping_change *change, struct range pages,
                          enum keep_method of_private, enum keep_method of_shared)
{
	int saved_errno = errno;

	if (pin_lock_if_overlapping(change, pages, 0)) {
		keep_each_mapping(pages, of_private, of_shared, change->release);
		pin_unlock();
	}
	errno = saved_errno;
}

void pins_before_unmap(struct mapping_change *change, struct range pages)
{
	enum {
		MAX_PASSES = 64
	};

	/*
	 * Repeat, since the kernel may move pages into a hole of the very range that is being
	 * unmapped.
	 */
	for (int pass = 0; pass < MAX_PASSES && pins_overlap(pages); pass++)
		release_pages(change, pages, KEEP_BY_MOVING, KEEP_BY_SECOND_VIEW);
	if (pin_lock_if_overlapping(change, pages, 0)) {
		extents_mark(pages, (struct extent_filter){ 0 }, EXTENT_LOST, 0, change->release);
		pin_unlock();
	}
}

void pins_before_discard(struct mapping_change *change, struct range pages)
{
	release_pages(change, pages, KEEP_BY_MOVING, KEEP_IN_PLACE);
}

void pins_before_destroy(struct mapping_change *change, struct range pages)
{
	release_pages(change, pages, KEEP_BY_COPYING, KEEP_BY_COPYING);
}

void pins_before_shmdt(struct mapping_change *change, uintptr_t address)
{
	int saved_errno = errno;
	struct mapping_reader reader;
	struct mapping mapping;
	struct range segment = { address, address };
	ino_t id = 0;

	if (mapping_reader_open(&reader)) {
		/* mprotect() may have cut the segment into several mappings. */
		while (mapping_reader_next(&reader, &mapping) &&
		       mapping.range.start <= segment.end) {
			if (mapping.range.start == address)
				id = mapping.inode;
			if (mapping.is_shared && mapping.inode == id &&
			    mapping.range.start - mapping.file_offset == address)
				segment.end = mapping.range.end;
		}
		mapping_reader_close(&reader);
	}
	errno = saved_errno;
	pins_before_unmap(change, segment);
}

void pins_before_truncate(struct mapping_change *change, const struct stat *file,
                          struct range bytes)
{
	int saved_errno = errno;
	struct mapping_reader reader;
	struct mapping mapping;

	/* A page of which only a part is cut stays in the file. */
	bytes = (struct range){ page_ceiling(bytes.start), page_floor(bytes.end) };
	if (mapping_reader_open(&reader)) {
		while (mapping_reader_next(&reader, &mapping)) {
			uintptr_t base = mapping.range.start - mapping.file_offset;
			struct range cut = range_intersection(
				bytes,
				(struct range){ mapping.file_offset, mapping.range.end - base });

			if (mapping.inode == file->st_ino && mapping.device == file->st_dev &&
			    cut.start < cut.end)
				pins_before_destroy(
					change, (struct range){ base + cut.start, base + cut.end });
		}
		mapping_reader_close(&reader);
	}
	errno = saved_errno;
}

void pins_before_protect(struct mapping_change *change, struct range pages, int protection)
{
	int saved_errno = errno;

	if ((protection & READ_WRITE) == READ_WRITE) {
		change->unprotected = pages;
		return;
	}
	if (!has_extents(pages, (struct extent_filter){ .without = EXTENT_PROTECTED }))
		return;
	pin_lock_unless_held();
	keep_each_mapping(pages, KEEP_IN_PLACE, KEEP_BY_SECOND_VIEW_OR_IN_PLACE, NULL);

	struct extent *chain = extents_select(pages, (struct extent_filter){ 0 });

	for (struct extent *extent = chain; extent; extent = extent->next_selected)
		if (extent->pin->is_writable || !(protection & PROT_READ))
			extent->flags |= EXTENT_PROTECTED;
	extents_commit(chain);
	pin_unlock();
	errno = saved_errno;
}

void pins_before_move(struct mapping_change *change, struct range pages)
{
	int saved_errno = errno;

	if (pin_lock_if_overlapping(change, pages, EXTENT_MOVING)) {
		extents_mark(pages, (struct extent_filter){ 0 }, EXTENT_MOVING, 0, NULL);
		change->moving = pages;
		pin_unlock();
	}
	errno = saved_errno;
}

void pins_mark_unstable(struct mapping_change *change, struct range pages)
{
	int saved_errno = errno;

	if (pin_lock_if_overlapping(change, pages, EXTENT_UNSTABLE)) {
		extents_mark(pages, (struct extent_filter){ 0 }, EXTENT_UNSTABLE, 0,
		             change->release);
		pin_unlock();
	}
	errno = saved_errno;
}

void pins_after_dlclose(struct mapping_change *change)
{
	const struct extent_filter unstable = { .with = EXTENT_UNSTABLE };
	int saved_errno = errno;

	if (!has_extents(ALL_MEMORY, unstable) || !pin_lock_if_overlapping(change, ALL_MEMORY, 0))
		return;

	struct extent *chain = extents_select(ALL_MEMORY, unstable);

	for (struct extent *extent = chain; extent; extent = extent->next_selected) {
		struct range pages = pages_around(extent->node.range);

		if (extent->release)
			continue;
		extent->flags &= ~(unsigned)EXTENT_UNSTABLE;
		if (syscall(SYS_msync, pages.start, range_length(pages), MS_ASYNC)) {
			extent->flags |= EXTENT_LOST;
			extent_set_release(extent, change->release);
		}
	}
	extents_commit(chain);
	pin_unlock();
	errno = saved_errno;
}

static void finish_move(const struct mapping_change *change, uintptr_t moved_to)
{
	struct extent *chain =
		extents_select(change->moving, (struct extent_filter){ .with = EXTENT_MOVING });

	for (struct extent *extent = chain; extent; extent = extent->next_selected) {
		extent->flags &= ~(unsigned)EXTENT_MOVING;
		if (moved_to == change->moving.start)
			continue;
		extent_move_to(extent,
		               moved_to + (extent->node.range.start - change->moving.start));
		extent_set_release(extent, change->release);
	}
	extents_commit(chain);
}

/*
 * The call has failed, so moves the pages that were set aside for it back to the program's address.
 */
static void undo_release(struct release *release)
{
	struct extent *chain = extents_select(
		ALL_MEMORY, (struct extent_filter){ .release = release, .with = EXTENT_SET_ASIDE });
	uintptr_t done = 0;

	for (struct extent *extent = chain; extent; extent = extent->next_selected) {
		struct range pages = pages_around(extent->node.range);
		uintptr_t distance = extent->previous_start - extent->node.range.start;

		pages.start = max_u64(pages.start, done);
		done = max_u64(pages.end, done);
		if (pages.start < pages.end && (extent->flags & EXTENT_COPY))
			syscall(SYS_munmap, pages.start, range_length(pages));
		else if (pages.start < pages.end)
			syscall(SYS_mremap, pages.start, range_length(pages), range_length(pages),
			        MREMAP_MAYMOVE | MREMAP_FIXED, pages.start + distance);
		extent->flags = extent->previous_flags;
		extent_move_to(extent, extent->previous_start);
		extent_set_release(extent, NULL);
	}
	extents_commit(chain);
}

void pins_after_change(struct mapping_change *change, bool has_succeeded, uintptr_t moved_to)
{
	int saved_errno = errno;

	if (!(change->release || change->moving.end || change->unprotected.end) ||
	    !pin_lock_unless_held())
		return;
	finish_move(change, has_succeeded ? moved_to : change->moving.start);
	if (has_succeeded)
		extents_mark(change->unprotected,
		             (struct extent_filter){ .with = EXTENT_PROTECTED }, 0,
		             EXTENT_PROTECTED, NULL);
	else if (change->release)
		undo_release(change->release);
	release_put(change->release);
	pin_unlock();
	errno = saved_errno;
}
