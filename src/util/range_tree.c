/*
 * A set of address ranges, as a treap: a binary search tree by start, and a heap by a priority that
 * is hashed from each node's address. Each node also knows the highest end below it.
 */
#include "util/range_tree.h"

static uint64_t priority_of(const struct range_node *node)
{
	const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t hash = (uintptr_t)node * odd;

	return (hash ^ hash >> 32) * odd;
}

static bool precedes(const struct range_node *a, const struct range_node *b)
{
	return a->range.start != b->range.start ? a->range.start < b->range.start
	                                        : (uintptr_t)a < (uintptr_t)b;
}

static struct range_node *update(struct range_node *node)
{
	node->max_end = max_u64(node->range.end, max_u64(node->left ? node->left->max_end : 0,
	                                                 node->right ? node->right->max_end : 0));
	return node;
}

/* NOLINTBEGIN(misc-no-recursion): the depth is logarithmic. */
static void split(struct range_node *tree, const struct range_node *at, struct range_node **below,
                  struct range_node **above)
{
	if (!tree) {
		*below = *above = NULL;
		return;
	}
	if (precedes(tree, at)) {
		*below = tree;
		split(tree->right, at, &tree->right, above);
	} else {
		*above = tree;
		split(tree->left, at, below, &tree->left);
	}
	update(tree);
}

static struct range_node *join(struct range_node *below, struct range_node *above)
{
	if (!below || !above)
		return below ? below : above;
	if (priority_of(below) > priority_of(above)) {
		below->right = join(below->right, above);
		return update(below);
	}
	above->left = join(below, above->left);
	return update(above);
}

void range_tree_insert(struct range_node **tree, struct range_node *node)
{
	uint64_t priority = priority_of(node);

	while (*tree && priority_of(*tree) > priority) {
		(*tree)->max_end = max_u64((*tree)->max_end, node->range.end);
		tree = precedes(node, *tree) ? &(*tree)->left : &(*tree)->right;
	}
	split(*tree, node, &node->left, &node->right);
	*tree = update(node);
}

void range_tree_remove(struct range_node **tree, struct range_node *node)
{
	if (*tree == node) {
		*tree = join(node->left, node->right);
		return;
	}
	range_tree_remove(precedes(node, *tree) ? &(*tree)->left : &(*tree)->right, node);
	if ((*tree)->max_end == node->range.end)
		update(*tree);
}

struct range_node *range_tree_find(struct range_node *tree, struct range range,
                                   bool (*is_wanted)(struct range_node *node, void *context),
                                   void *context)
{
	for (; tree && tree->max_end > range.start; tree = tree->right) {
		struct range_node *found = range_tree_find(tree->left, range, is_wanted, context);

		if (found || tree->range.start >= range.end)
			return found;
		if (tree->range.end > range.start && (!is_wanted || is_wanted(tree, context)))
			return tree;
	}
	return NULL;
}
/* NOLINTEND(misc-no-recursion) */
