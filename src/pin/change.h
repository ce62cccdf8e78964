/*
 * What a hook in preload/ does, to keep registered pages reachable (see pin.h), around a call that
 * changes the address space. It describes the change before it passes the call on, and calls
 * pins_after_change() afterwards. No lock is held in between, since the next function may be
 * another library's hook. All of these keep errno.
 *
 * A change may be seen twice, when that other hook makes the system call through libc. The second
 * time finds nothing to do.
 */
#pragma once

#include <sys/stat.h>

#include "util/barrier.h"
#include "util/range_tree.h"

/* Start with only the first two fields set. */
struct mapping_change {
	const char *function;
	const void *caller; /* the hook's return address */
	struct release *release;
	struct range moving;
	struct range unprotected;
};

extern atomic_size_t pin_count;

/* While this is false, a hook has nothing to do. */
static inline bool pins_exist(void)
{
	return load_relaxed(&pin_count);
}

/* Loads what the functions below need and could not load inside an allocator. */
void pins_prepare_hooks(void);

bool pins_overlap(struct range pages);

/* The pages leave the address space, or others take their place. */
void pins_before_unmap(struct mapping_change *change, struct range pages);
/* Private pages are dropped. Shared ones come back at the next touch. */
void pins_before_discard(struct mapping_change *change, struct range pages);
/* The pages are destroyed, even if they are shared, or at some later time that no hook sees. */
void pins_before_destroy(struct mapping_change *change, struct range pages);
/* The System V segment at that address is detached. */
void pins_before_shmdt(struct mapping_change *change, uintptr_t address);
/* The pages that hold those bytes of the file are destroyed. */
void pins_before_truncate(struct mapping_change *change, const struct stat *file,
                          struct range bytes);
void pins_before_protect(struct mapping_change *change, struct range pages, int protection);
/* The pages go to an address that is known only afterwards. */
void pins_before_move(struct mapping_change *change, struct range pages);
/* libc may unmap the pages at any time. With no `function`, that is no release by the program. */
void pins_mark_unstable(struct mapping_change *change, struct range pages);

/* Undoes a change whose call has failed. `moved_to` is for pins_before_move(). */
void pins_after_change(struct mapping_change *change, bool has_succeeded, uintptr_t moved_to);

/* After dlclose(): of the pages made unstable with no release, those that are gone are lost. */
void pins_after_dlclose(struct mapping_change *change);

/* For pin/ itself. Takes the pin lock, and returns true, if any extent lies in the range. */
bool pin_lock_if_overlapping(struct mapping_change *change, struct range range,
                             unsigned without_flags);
