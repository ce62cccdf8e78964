/*
 * Splits, joins and finds extents, in a range tree of their current addresses.
 *
 * A pin stands for the pages of a registered region, and an extent is a contiguous part of one. A
 * pin is direct while all its pages are undisturbed, so that the device can use plain copies. A
 * release records the call by which the program gave pages up.
 *
 * To change extents, select them, which takes them out of the tree, and then commit them.
 */
#include "pin/extent.h"

#include <sys/mman.h>
#include <sys/syscall.h>

enum {
	SLAB_BYTES = 64 * 1024
};

/*
 * Objects of one size. The memory comes straight from the kernel, since we may run inside malloc().
 */
struct pool {
	size_t size;
	void *free;
	uint8_t *unused;
	size_t unused_bytes;
};

static struct pool extent_pool = { .size = sizeof(struct extent) };
static struct pool release_pool = { .size = sizeof(struct release) };
static struct range_node *tree; /* every extent that is neither lost nor selected */

static void *pool_take(struct pool *pool)
{
	void *object = pool->free;

	if (object) {
		pool->free = *(void **)object;
		return object;
	}
	if (pool->unused_bytes < pool->size) {
		void *slab = (void *)syscall(SYS_mmap, NULL, SLAB_BYTES, PROT_READ | PROT_WRITE,
		                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);

		if (slab == MAP_FAILED)
			return NULL;
		pool->unused = slab;
		pool->unused_bytes = SLAB_BYTES;
	}
	pool->unused_bytes -= pool->size;
	return pool->unused + pool->unused_bytes;
}

static void pool_give_back(struct pool *pool, void *object)
{
	*(void **)object = pool->free;
	pool->free = object;
}

struct release *release_create(const char *function, const struct stack *stack)
{
	struct release *release = pool_take(&release_pool);

	if (release)
		*release =
			(struct release){ .references = 1, .function = function, .stack = *stack };
	return release;
}

void release_put(struct release *release)
{
	if (release && --release->references == 0)
		pool_give_back(&release_pool, release);
}

void extent_set_release(struct extent *extent, struct release *release)
{
	if (release)
		release->references++;
	release_put(extent->release);
	extent->release = release;
}

void extent_move_to(struct extent *extent, uintptr_t start)
{
	extent->previous_start = extent->node.range.start;
	extent->node.range = (struct range){ start, start + range_length(extent->node.range) };
}

static struct extent *extent_of(struct range_node *node)
{
	return container_of(node, struct extent, node);
}

static bool is_in_tree(const struct extent *extent)
{
	return !(extent->flags & (EXTENT_LOST | EXTENT_SELECTED));
}

struct extent *extent_create(struct pin *pin)
{
	struct extent *extent = pool_take(&extent_pool);
	uintptr_t start = (uintptr_t)pin->address;

	if (!extent)
		return NULL;
	*extent = (struct extent){ .node.range = { start, start + pin->length }, .pin = pin };
	list_init(&extent->link);
	list_append(&pin->extents, &extent->link);
	range_tree_insert(&tree, &extent->node);
	return extent;
}

void extent_destroy(struct extent *extent)
{
	if (is_in_tree(extent))
		range_tree_remove(&tree, &extent->node);
	extent->pin->cursor = NULL;
	list_remove(&extent->link);
	release_put(extent->release);
	pool_give_back(&extent_pool, extent);
}

void extents_reset_after_fork(void)
{
	tree = NULL;
	extent_pool = (struct pool){ .size = extent_pool.size };
	release_pool = (struct pool){ .size = release_pool.size };
}

static bool matches(struct range_node *node, void *context)
{
	const struct extent_filter *filter = context;
	const struct extent *extent = extent_of(node);

	return (!filter->pin || extent->pin == filter->pin) &&
	       (!filter->release || extent->release == filter->release) &&
	       (extent->flags & filter->with) == filter->with && !(extent->flags & filter->without);
}

struct extent *extent_find(struct range range, struct extent_filter filter)
{
	struct range_node *node =
		range.start < range.end ? range_tree_find(tree, range, matches, &filter) : NULL;

	return node ? extent_of(node) : NULL;
}

struct extent *extent_at(struct pin *pin, size_t offset)
{
	struct extent *extent =
		pin->cursor ? pin->cursor : container_of(pin->extents.next, struct extent, link);

	while (offset < extent->offset)
		extent = container_of(extent->link.prev, struct extent, link);
	while (offset - extent->offset >= range_length(extent->node.range))
		extent = container_of(extent->link.next, struct extent, link);
	return pin->cursor = extent;
}

/*
 * Splits `part`, which lies at one end of a selected extent, into a new extent that is not
 * selected.
 */
static void cut_off(struct extent *extent, struct range part)
{
	struct range *range = &extent->node.range;
	struct extent *rest = pool_take(&extent_pool);

	if (!rest) {
		extent->flags |= EXTENT_LOST;
		return;
	}
	*rest = *extent;
	rest->flags &= ~(unsigned)EXTENT_SELECTED;
	rest->node.range = part;
	rest->offset += part.start - range->start;
	if (rest->release)
		rest->release->references++;
	list_init(&rest->link);
	if (part.start == range->start) {
		list_append(&extent->link, &rest->link);
		extent->offset += range_length(part);
		range->start = part.end;
	} else {
		list_append(extent->link.next, &rest->link);
		range->end = part.start;
	}
	if (is_in_tree(rest))
		range_tree_insert(&tree, &rest->node);
}

struct selection {
	struct extent_filter filter;
	struct extent **end;
};

static bool add_to_selection(struct range_node *node, void *context)
{
	struct selection *selection = context;

	if (matches(node, &selection->filter)) {
		*selection->end = extent_of(node);
		selection->end = &extent_of(node)->next_selected;
	}
	return false;
}

struct extent *extents_select(struct range range, struct extent_filter filter)
{
	struct extent *chain;
	struct selection selection = { .filter = filter, .end = &chain };
	bool had_direct_pin = false;
	bool had_granted_pin = false;

	if (range.start < range.end)
		range_tree_find(tree, range, add_to_selection, &selection);
	*selection.end = NULL;
	for (struct extent *extent = chain; extent; extent = extent->next_selected) {
		struct range whole = extent->node.range;

		range_tree_remove(&tree, &extent->node);
		extent->flags |= EXTENT_SELECTED;
		if (whole.start < range.start)
			cut_off(extent, (struct range){ whole.start, range.start });
		if (whole.end > range.end)
			cut_off(extent, (struct range){ range.end, whole.end });
		had_direct_pin |= atomic_exchange(&extent->pin->is_direct, false);
	}
	if (!had_direct_pin)
		return chain;
	/*
	 * A device may be giving a peer direct access to one of the pins just now, so wait for the
	 * devices first, and only then revoke the peers' access.
	 */
	pin_await_copies();
	for (struct extent *extent = chain; extent; extent = extent->next_selected)
		had_granted_pin |= atomic_exchange(&extent->pin->is_granted, false);
	if (had_granted_pin)
		pin_revoke_grants();
	return chain;
}

/*
 * Merges a neighbour into the extent, which is not in the tree, if they are contiguous and
 * otherwise equal.
 */
static void absorb(struct extent *extent, struct list *link)
{
	struct extent *other = container_of(link, struct extent, link);
	struct range *range = &extent->node.range;

	if (link == &extent->pin->extents || other->flags != extent->flags ||
	    other->release != extent->release ||
	    other->node.range.start - other->offset != range->start - extent->offset)
		return;
	range->start = min_u64(range->start, other->node.range.start);
	range->end = max_u64(range->end, other->node.range.end);
	extent->offset = min_u64(extent->offset, other->offset);
	extent_destroy(other);
}

void extents_commit(struct extent *chain)
{
	for (struct extent *extent = chain; extent; extent = extent->next_selected) {
		struct pin *pin = extent->pin;

		extent->flags &= ~(unsigned)EXTENT_SELECTED;
		/*
		 * Do not merge extents that were set aside: undoing a release needs the previous
		 * start of each.
		 */
		if (!(extent->flags & EXTENT_SET_ASIDE)) {
			absorb(extent, extent->link.prev);
			absorb(extent, extent->link.next);
		}
		if (is_in_tree(extent))
			range_tree_insert(&tree, &extent->node);
		/* The pin is whole again, and at its own address. */
		if (!extent->flags && extent->node.range.start == (uintptr_t)pin->address &&
		    range_length(extent->node.range) == pin->length)
			store_release(&pin->is_direct, true);
	}
}

void extents_mark(struct range range, struct extent_filter filter, unsigned set, unsigned clear,
                  struct release *release)
{
	struct extent *chain = extents_select(range, filter);

	for (struct extent *extent = chain; extent; extent = extent->next_selected) {
		extent->flags = (extent->flags | set) & ~clear;
		if (!extent->release)
			extent_set_release(extent, release);
	}
	extents_commit(chain);
}

void extents_unmap_unused(struct range range)
{
	for (range = pages_around(range); range.start < range.end;) {
		struct extent *used = extent_find(range, (struct extent_filter){ 0 });
		struct range kept = used ? pages_around(used->node.range)
		                         : (struct range){ range.end, range.end };

		if (kept.start > range.start)
			syscall(SYS_munmap, range.start, kept.start - range.start);
		range.start = kept.end;
	}
}
