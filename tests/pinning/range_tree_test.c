/* The tree of ranges, against a plain array. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "util/range_tree.h"

enum {
	NODES = 300,
	SPAN = 5000
};

struct tally {
	unsigned count;
	uintptr_t last_start;
};

static struct range random_range(unsigned *seed)
{
	uintptr_t start = (uintptr_t)rand_r(seed) % SPAN;

	return (struct range){ start, start + 1 + rand_r(seed) % (rand_r(seed) % 8 ? 20 : SPAN) };
}

static bool count_in_order(struct range_node *node, void *context)
{
	struct tally *tally = context;

	assert_true(node->range.start >= tally->last_start);
	*tally = (struct tally){ tally->count + 1, node->range.start };
	return false;
}

static void a_search_visits_each_overlap_once_in_order(void **state)
{
	static struct range_node nodes[NODES];
	bool is_in_tree[NODES] = { 0 };
	struct range_node *tree = NULL;
	unsigned seed = 1;

	for (int step = 0; step < 20000; step++) {
		int chosen = rand_r(&seed) % NODES;
		struct range query = random_range(&seed);
		struct tally tally = { 0 };
		unsigned expected = 0;

		if (is_in_tree[chosen]) {
			range_tree_remove(&tree, &nodes[chosen]);
		} else {
			nodes[chosen].range = random_range(&seed);
			range_tree_insert(&tree, &nodes[chosen]);
		}
		is_in_tree[chosen] = !is_in_tree[chosen];
		for (int i = 0; i < NODES; i++)
			expected += is_in_tree[i] && nodes[i].range.start < query.end &&
			            query.start < nodes[i].range.end;
		assert_null(range_tree_find(tree, query, count_in_order, &tally));
		assert_int_equal(tally.count, expected);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_search_visits_each_overlap_once_in_order),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
