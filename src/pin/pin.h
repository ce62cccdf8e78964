/*
 * Pinning without the kernel. An adapter keeps the pages that a region was registered on, whatever
 * the program later maps at that address. A pin gives the device the same view.
 *
 * A pin starts direct: its pages are at their registered address, and a copy costs one test. When
 * the program is about to change what is mapped there, a hook in preload/ calls change.h. That
 * makes the pin indirect, waits for the copies that are under way, and moves the pages aside.
 * Copies then go through the pin's list of extents (extent.h).
 *
 * An on-demand region has a pin too, which keeps no pages and is never direct. The kernel makes its
 * copies, so they reach whatever is mapped at that moment, and a missing page raises no signal.
 *
 * The hooks run inside allocators. So the pin lock is inside every other lock, and nothing under
 * it allocates or calls a function that another library may have patched. The files of /proc that
 * are opened under it may briefly take a standard stream's number, but no write() to them succeeds.
 */
#pragma once

#include <pthread.h>

#include "os/stack.h"
#include "pin/dma.h"
#include "util/list.h"

struct pin {
	atomic_bool is_direct;
	atomic_bool is_granted; /* a peer may have been given its address */
	bool is_writable;
	bool is_on_demand;
	uint8_t *address;
	size_t length;
	/* For reports. The driver sets these before any WR can name the region. */
	uint32_t key;
	struct stack *registration; /* the pin owns it; NULL without --check */

	/* The pin lock guards the rest. */
	struct list extents;   /* in the region's order */
	struct extent *cursor; /* where the last search of the extents ended, or NULL */
	unsigned generation;
	bool has_freed_block; /* see heap.h */
};

/*
 * Something that copies at pins' addresses: a device (an engine), or a peer with direct access
 * (grants; see link/grants.h).
 */
struct pin_user {
	struct list link;
	_Atomic(void *) copying_thread; /* an engine's, between pin_enter() and pin_leave() */
	/* Takes back a peer's grants, and waits for its copy. Runs under the pin lock alone. */
	void (*revoke)(struct pin_user *user);
};

/* Returns NULL if there is no memory. */
struct pin *pin_create(void *address, size_t length, bool is_writable);
struct pin *pin_create_on_demand(bool is_writable);
/* Nothing copies through it any more. Takes NULL. */
void pin_destroy(struct pin *pin);

void pin_user_add(struct pin_user *user, void (*revoke)(struct pin_user *user));
void pin_user_remove(struct pin_user *user);

/*
 * Until pin_leave(), a pin that is found direct keeps its pages at their address. Take no lock in
 * between. There is no fence here, since the hook that waits sends one to every thread.
 */
static inline void pin_enter(struct pin_user *user)
{
	store_relaxed(&user->copying_thread, __builtin_thread_pointer());
	atomic_signal_fence(memory_order_seq_cst);
}

static inline void pin_leave(struct pin_user *user)
{
	store_release(&user->copying_thread, NULL);
}

static inline bool pin_is_direct(const struct pin *pin)
{
	return load_acquire(&pin->is_direct);
}

/* Memory in a region, by the address that it had when it was registered. */
struct pinned {
	struct pin *pin;
	uint8_t *address;
};

/* An implicit on-demand region starts at NULL, so the sum is one of integers. */
static inline struct pinned pinned_at(struct pinned memory, size_t offset)
{
	return (struct pinned){ memory.pin, (uint8_t *)((uintptr_t)memory.address + offset) };
}

/* Each of the copies returns false if it meets a page that could not be kept, or is missing. */
__attribute__((cold)) bool pin_read_indirect(void *to, struct pinned from, size_t length);
__attribute__((cold)) bool pin_write_indirect(struct pinned to, const void *from, size_t length);

static inline bool pin_read(struct pin_user *user, dma_copy_fn *copy, void *to, struct pinned from,
                            size_t length)
{
	pin_enter(user);

	bool is_direct = pin_is_direct(from.pin);

	if (likely(is_direct))
		copy(to, from.address, length);
	pin_leave(user);
	return is_direct || pin_read_indirect(to, from, length);
}

static inline bool pin_write(struct pin_user *user, struct pinned to, const void *from,
                             size_t length)
{
	pin_enter(user);

	bool is_direct = pin_is_direct(to.pin);

	if (likely(is_direct))
		dma_copy_in_order(to.address, from, length);
	pin_leave(user);
	return is_direct || pin_write_indirect(to, from, length);
}

enum pin_state {
	PIN_IN_PLACE,
	PIN_RELEASED, /* the program has given up some of the pages */
	PIN_LOST,     /* and they could not be kept */
};

enum pin_state pin_state_of(struct pinned memory, size_t length);

/* For --check: reads as pin_read_indirect() does, but never reports a release. */
bool pin_peek(void *to, struct pinned from, size_t length);
