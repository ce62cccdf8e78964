/*
 * What a hook in preload/ does, to keep registered pages reachable (see pin.h), around a call that
 * changes the address space. It describes the change before it passes the call on, and calls
 * change_finish() afterwards. No lock is held in between, since the next function may be another
 * library's hook. All of these keep errno.
 *
 * A change may be seen twice, when that other hook makes the system call through libc. The second
 * time finds nothing to do.
 */
#pragma once

#include <sys/stat.h>

#include "util/barrier.h"
#include "util/range_tree.h"

/* Start with only the first two fields set. */
struct change {
	const char *function;
	const void *caller; /* the hook's return address */
	struct release *release;
	struct range moving;
	struct range unprotected;
};

extern atomic_size_t pin_count;

/* While this is false, a hook has nothing to do. */
static inline bool change_may_matter(void)
{
	return load_relaxed(&pin_count);
}

/* Loads what the functions below need and could not load inside an allocator. */
void change_prepare(void);

bool change_meets_pins(struct range pages);

/* The pages leave the address space, or others take their place. */
void change_unmap(struct change *change, struct range pages);
/* Private pages are dropped. Shared ones come back at the next touch. */
void change_discard(struct change *change, struct range pages);
/* The pages are destroyed, even if they are shared, or at some later time that no hook sees. */
void change_destroy(struct change *change, struct range pages);
/* The System V segment at that address is detached. */
void change_detach(struct change *change, uintptr_t address);
/* The pages that hold those bytes of the file are destroyed. */
void change_cut_file(struct change *change, const struct stat *file, struct range bytes);
void change_protect(struct change *change, struct range pages, int protection);
/* The pages go to an address that is known only afterwards. */
void change_move(struct change *change, struct range pages);
/* libc may unmap the pages at any time. With no `function`, that is no release by the program. */
void change_destabilize(struct change *change, struct range pages);

/* Undoes a change whose call has failed. `moved_to` is for change_move(). */
void change_finish(struct change *change, bool has_succeeded, uintptr_t moved_to);

/* After dlclose(): of the pages made unstable with no release, those that are gone are lost. */
void change_settle_modules(struct change *change);

/* For pin/ itself. Takes the pin lock, and returns true, if any extent lies in the range. */
bool change_lock(struct change *change, struct range range, unsigned without_flags);
