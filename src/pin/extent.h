/*
 * Extents record where the pages of each pin (a registered region; see pin.h) are now. Private to
 * pin/. The pin lock guards all of it.
 */
#pragma once

#include "os/mapping.h"
#include "pin/pin.h"

/* The call by which the program gave some pages up. */
struct release {
	unsigned references;
	bool is_reported;
	const char *function;
	struct stack stack; /* one frame, unless --check is on */
};

enum extent_flag {
	EXTENT_SET_ASIDE = 1 << 0, /* in a mapping of ours, which goes with its last extent */
	EXTENT_COPY = 1 << 1,      /* and that mapping is a copy of the program's pages */
	EXTENT_PROTECTED = 1 << 2, /* a plain load or store may fault */
	EXTENT_UNSTABLE = 1 << 3,  /* libc may unmap it with no hook before */
	EXTENT_MOVING = 1 << 4,    /* an mremap() of it has not returned yet */
	EXTENT_LOST = 1 << 5,      /* the pages are gone, and no search finds it */
	EXTENT_SELECTED = 1 << 6,
};

/* A part of a pin whose bytes are contiguous in memory. */
struct extent {
	struct range_node node; /* where they are now */
	uintptr_t previous_start;
	struct pin *pin;
	size_t offset; /* into the pin */
	struct list link;
	unsigned flags;
	unsigned previous_flags; /* before it was set aside, in case that has to be undone */
	struct release *release; /* may be NULL */
	struct extent *next_selected;
};

/* Returns false if this thread holds the lock already, as when our own code has called a hook. */
bool pin_lock_unless_held(void);
void pin_unlock(void);

/* Selects extents. A field that is 0 matches every extent. */
struct extent_filter {
	const struct pin *pin;
	const struct release *release;
	unsigned with;
	unsigned without;
};

static const struct range ALL_MEMORY = { 0, UINTPTR_MAX };

struct extent *extent_find(struct range range, struct extent_filter filter);

/* The extent that holds that byte of the pin. */
struct extent *extent_at(struct pin *pin, size_t offset);

/*
 * Cuts the extents that match at the ends of the range, and returns those within it as a chain in
 * address order. Their pins are indirect by then, and no copy is under way. The caller may change
 * their places and flags, and then passes the chain to extents_commit().
 */
struct extent *extents_select(struct range range, struct extent_filter filter);
void extents_commit(struct extent *chain);

/* Selects, changes the flags, and commits. `release` is for those that have none. */
void extents_mark(struct range range, struct extent_filter filter, unsigned set, unsigned clear,
                  struct release *release);

void extent_move_to(struct extent *extent, uintptr_t start);
void extent_set_release(struct extent *extent, struct release *release);

/* Both return NULL if there is no memory. A new release has one reference. */
struct extent *extent_create(struct pin *pin);
struct release *release_create(const char *function, const struct stack *stack);
void extent_destroy(struct extent *extent);
void release_put(struct release *release);

/* Unmaps those pages of a mapping of ours that no extent needs. */
void extents_unmap_unused(struct range range);

/* Makes every search come up empty. Only for a child whose tree is in doubt. */
void extents_reset_after_fork(void);

/* pin.c: waits until no user copies at the address of a pin that has become indirect. */
void pin_await_copies(void);
/* Takes back every peer's direct access to pinned memory, and waits for the peers' copies. */
void pin_revoke_grants(void);
bool pin_is_stale_after_fork(const struct pin *pin);

/* access.c: a copy by the kernel, which fails where a plain one would raise a signal. */
bool pin_copy_via_kernel(void *buffer, uintptr_t address, size_t length, bool writes,
                         bool ignores_protection);
