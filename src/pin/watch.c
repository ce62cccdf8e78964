/*
 * For --check: notices when the program writes to a buffer that the device is to fill.
 *
 * A watch keeps a digest of the start of the buffer. Each write by the device first compares the
 * digest, and then renews it. Watches never overlap.
 */
#include "pin/watch.h"

#include "os/mapping.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct range_node *watches;

uint64_t pin_digest(struct pinned memory, size_t length)
{
	const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t words[512];
	uint64_t digest = 0;

	for (size_t done = 0; done < length; done += sizeof(words)) {
		size_t part = min_u64(sizeof(words), length - done);
		size_t count = (part + sizeof(*words) - 1) / sizeof(*words);

		words[count - 1] = 0;
		if (!pin_peek(words, pinned_at(memory, done), part))
			break;
		for (size_t i = 0; i < count; i++)
			digest = ((digest << 29 | digest >> 35) ^ words[i]) * odd;
	}
	return digest;
}

bool pin_is_mapped(struct pinned memory, size_t length)
{
	return pin_is_direct(memory.pin) ? mapping_check_access(memory.address, length, false) == 0
	                                 : pin_state_of(memory, length) == PIN_IN_PLACE;
}

static bool is_mapped(const struct pin_watch *watch)
{
	return pin_is_mapped(watch->memory, range_length(watch->node.range));
}

static uint64_t digest_of(const struct pin_watch *watch)
{
	return pin_digest(watch->memory, range_length(watch->node.range));
}

static struct range range_of(struct pinned memory, size_t length)
{
	return (struct range){ (uintptr_t)memory.address, (uintptr_t)memory.address + length };
}

static void turn_off(struct pin_watch *watch)
{
	if (watch->is_on)
		range_tree_remove(&watches, &watch->node);
	watch->is_on = false;
}

static bool cancel(struct range range)
{
	bool has_found = false;

	for (struct range_node *node; (node = range_tree_find(watches, range, NULL, NULL));
	     has_found = true)
		turn_off(container_of(node, struct pin_watch, node));
	return has_found;
}

void pin_watch_cancel(struct range range)
{
	pthread_mutex_lock(&lock);
	cancel(range);
	pthread_mutex_unlock(&lock);
}

void pin_watch_start(struct pin_watch *watch, struct pinned memory, size_t length)
{
	pthread_mutex_lock(&lock);
	/* Memory that is posted twice cannot be judged, so then watch neither use of it. */
	if (!cancel(range_of(memory, length)) &&
	    pin_is_mapped(memory, min_u64(length, PIN_WATCH_BYTES))) {
		*watch = (struct pin_watch){ .node.range = range_of(
						     memory, min_u64(length, PIN_WATCH_BYTES)),
			                     .memory = memory,
			                     .is_on = true };
		watch->digest = digest_of(watch);
		range_tree_insert(&watches, &watch->node);
	}
	pthread_mutex_unlock(&lock);
}

/* Returns whether both the device and something else have written to the memory. */
bool pin_watch_stop(struct pin_watch *watch)
{
	pthread_mutex_lock(&lock);

	bool was_changed = watch->is_on && watch->was_filled && is_mapped(watch) &&
	                   (watch->was_changed || digest_of(watch) != watch->digest);

	turn_off(watch);
	pthread_mutex_unlock(&lock);
	return was_changed;
}

/* Returns the watch in which the write starts, and cancels any other that it touches. */
static struct pin_watch *find_filled_watch(struct pinned to, size_t length)
{
	struct range range = range_of(to, length);
	struct range_node *node = range_tree_find(watches, range, NULL, NULL);
	struct pin_watch *watch = node ? container_of(node, struct pin_watch, node) : NULL;

	if (!watch)
		return NULL;
	if (watch->memory.pin != to.pin || node->range.start > range.start || !is_mapped(watch)) {
		cancel(range);
		return NULL;
	}
	if (range.end > node->range.end)
		cancel((struct range){ node->range.end, range.end });
	return watch;
}

bool pin_write_watched(struct pin_user *user, struct pinned to, const void *from, size_t length)
{
	pthread_mutex_lock(&lock);

	struct pin_watch *watch = find_filled_watch(to, length);

	if (watch)
		watch->was_changed |= digest_of(watch) != watch->digest;

	bool is_written = pin_write(user, to, from, length);

	if (watch) {
		watch->digest = digest_of(watch);
		watch->was_filled = true;
	}
	pthread_mutex_unlock(&lock);
	return is_written;
}

void pin_watches_after_fork(bool keeps_watches)
{
	pthread_mutex_init(&lock, NULL);
	if (!keeps_watches)
		watches = NULL;
}
