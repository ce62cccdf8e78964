/* An intrusive set of address ranges, which may overlap. It allocates nothing. */
#pragma once

#include "util/base.h"

struct range {
	uintptr_t start;
	uintptr_t end; /* one past the last byte */
};

struct range_node {
	struct range range; /* fixed while the node is in a tree */
	uintptr_t max_end;  /* of the subtree */
	struct range_node *left;
	struct range_node *right;
};

/* A tree is a pointer to its root, which is NULL while it is empty. */
void range_tree_insert(struct range_node **tree, struct range_node *node);
void range_tree_remove(struct range_node **tree, struct range_node *node);

/*
 * Returns the first node, in order of start, that overlaps `range` and for which `is_wanted` is
 * true, or NULL. With no `is_wanted`, any node is wanted.
 */
struct range_node *range_tree_find(struct range_node *tree, struct range range,
                                   bool (*is_wanted)(struct range_node *node, void *context),
                                   void *context);

static inline size_t range_length(struct range range)
{
	return range.end - range.start;
}

/* The result is empty if its end is not above its start. */
static inline struct range range_intersection(struct range a, struct range b)
{
	return (struct range){ max_u64(a.start, b.start), min_u64(a.end, b.end) };
}
