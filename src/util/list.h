/*
 * An intrusive, circular, doubly linked list. A node that is on no list points at itself, so
 * list_is_empty() on a node says that it is on no list.
 */
#pragma once

#include "util/base.h"

struct list {
	struct list *next;
	struct list *prev;
};

#define list_for_each(node, head) \
	for (struct list *node = (head)->next; (node) != (head); (node) = (node)->next)

/* The body may remove `node`. */
#define list_for_each_safe(node, head)                                                         \
	for (struct list *node = (head)->next, *node##_after = (node)->next; (node) != (head); \
	     (node) = node##_after, node##_after = (node)->next)

static inline void list_init(struct list *list)
{
	list->next = list->prev = list;
}

static inline bool list_is_empty(const struct list *head)
{
	return head->next == head;
}

/*
 * Adds `node` just before `head`, which is the end of the list. Does nothing to a node that is on a
 * list already.
 */
static inline void list_append(struct list *head, struct list *node)
{
	if (node->next != node)
		return;
	node->prev = head->prev;
	node->next = head;
	head->prev->next = node;
	head->prev = node;
}

/* Does nothing to a node that is on no list. */
static inline void list_remove(struct list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	list_init(node);
}

/* Removes and returns the first node of a list that is not empty. */
static inline struct list *list_pop(struct list *head)
{
	struct list *node = head->next;

	head->next = node->next;
	node->next->prev = head;
	list_init(node);
	return node;
}
