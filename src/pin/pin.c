/*
 * Creates and destroys pins, holds the pin lock, and waits for copies that are under way.
 *
 * A pin keeps a registered region's pages reachable, whatever the program maps there later. Its
 * extents record where they are. A pin user is something that copies to or from them: a device, or
 * a peer process that has been granted direct access.
 */
#include "pin/pin.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "os/fork.h"
#include "pin/change.h"
#include "pin/extent.h"
#include "pin/heap.h"
#include "pin/thread_stack.h"
#include "util/clock.h"

atomic_size_t pin_count;

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static _Thread_local __attribute__((tls_model("initial-exec"))) bool has_lock;
static struct list users = { &users, &users };
/* Goes up when a forked child discards the extents, which makes older pins stale. */
static unsigned generation;

bool pin_lock_unless_held(void)
{
	if (has_lock)
		return false;
	has_lock = true;
	pthread_mutex_lock(&lock);
	return true;
}

void pin_unlock(void)
{
	pthread_mutex_unlock(&lock);
	has_lock = false;
}

bool pin_is_stale_after_fork(const struct pin *pin)
{
	return pin->generation != generation;
}

struct pin *pin_create(void *address, size_t length, bool is_writable)
{
	struct pin *pin = malloc(sizeof(*pin));
	bool is_made = false;

	if (!pin)
		return NULL;
	*pin = (struct pin){
		.is_direct = true, .is_writable = is_writable, .address = address, .length = length
	};
	list_init(&pin->extents);
	pins_prepare_hooks();
	thread_stack_watch();
	if (pin_lock_unless_held()) {
		pin->generation = generation;
		is_made = extent_create(pin);
		if (is_made) {
			heap_add_pin(pin);
			pin_count++;
		}
		pin_unlock();
	}
	if (is_made)
		return pin;
	free(pin);
	return NULL;
}

struct pin *pin_create_on_demand(bool is_writable)
{
	struct pin *pin = malloc(sizeof(*pin));

	if (pin)
		*pin = (struct pin){ .is_writable = is_writable, .is_on_demand = true };
	return pin;
}

static void free_pin(struct pin *pin)
{
	free(pin->registration);
	free(pin);
}

void pin_destroy(struct pin *pin)
{
	if (pin && pin->is_on_demand) {
		free_pin(pin);
		return;
	}
	/* A signal handler that has interrupted the lock's holder can only leave the pin behind. */
	if (!pin || !pin_lock_unless_held())
		return;
	if (!pin_is_stale_after_fork(pin)) {
		list_for_each_safe(node, &pin->extents) {
			struct extent *extent = container_of(node, struct extent, link);
			struct range range = extent->node.range;
			bool is_aside = (extent->flags & (EXTENT_SET_ASIDE | EXTENT_LOST)) ==
			                EXTENT_SET_ASIDE;

			extent_destroy(extent);
			if (is_aside)
				extents_unmap_unused(range);
		}
		heap_remove_pin(pin);
		pin_count--;
	}
	pin_unlock();
	free_pin(pin);
}

void pin_user_add(struct pin_user *user, void (*revoke)(struct pin_user *user))
{
	bool is_locked = pin_lock_unless_held();

	*user = (struct pin_user){ .revoke = revoke };
	list_init(&user->link);
	list_append(&users, &user->link);
	if (is_locked)
		pin_unlock();
}

void pin_user_remove(struct pin_user *user)
{
	bool is_locked = pin_lock_unless_held();

	list_remove(&user->link);
	if (is_locked)
		pin_unlock();
}

/*
 * Makes every thread's stores visible, so that a copy needs no fence of its own. Where a sandbox
 * refuses membarrier(), a millisecond is ample for that.
 */
static void fence_every_thread(void)
{
	struct timespec pause = timespec_of(NS_PER_MS);

	if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0 &&
	    syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0)
		return;
	while (syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &pause, &pause) && errno == EINTR)
		continue;
}

/*
 * Whether another thread is copying. A copy by this thread cannot be waited for, since we are then
 * in a signal handler that has interrupted it.
 */
static bool is_copying(const struct pin_user *user)
{
	void *thread = load_acquire(&user->copying_thread);

	return thread && thread != __builtin_thread_pointer();
}

void pin_await_copies(void)
{
	fence_every_thread();
	list_for_each(node, &users)
		while (is_copying(container_of(node, struct pin_user, link)))
			sched_yield();
}

void pin_revoke_grants(void)
{
	list_for_each(node, &users) {
		struct pin_user *user = container_of(node, struct pin_user, link);

		if (user->revoke)
			user->revoke(user);
	}
}

/*
 * The lock is not taken before a fork: an allocator's fork handler would then wait for a thread
 * that waits for us. A child that finds the lock held cannot trust the extents, and starts afresh.
 */
static void after_fork_in_child(void)
{
	struct list *next = users.next;

	if (pthread_mutex_trylock(&lock) == 0) {
		pthread_mutex_unlock(&lock);
	} else {
		pthread_mutex_init(&lock, NULL);
		generation++;
		extents_reset_after_fork();
	}
	list_init(&users);
	while (next != &users) {
		struct pin_user *user = container_of(next, struct pin_user, link);

		next = next->next;
		user->copying_thread = NULL;
		list_init(&user->link);
		/* Keep the devices, but not the peers, whose access is to the parent's memory. */
		if (!user->revoke)
			list_append(&users, &user->link);
	}
}

__attribute__((constructor)) static void watch_forks(void)
{
	fork_register(FORK_PINS, (struct fork_handlers){ .in_child = after_fork_in_child });
}
