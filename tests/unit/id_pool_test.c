/* The pool of free ids. */
#include "support/test.h"
#include "util/id_pool.h"

TEST(a_pool_hands_out_each_id_up_to_its_limit_once)
{
	struct id_pool pool = { 0 };
	uint32_t id;

	for (uint32_t due = 1; due <= 1000; due++) {
		assert_int_equal(id_pool_take_up_to(&pool, 1000, &id), 0);
		assert_int_equal(id, due);
	}
	assert_int_equal(id_pool_take_up_to(&pool, 1000, &id), ENOMEM);
	id_pool_give_back(&pool, 77);
	assert_int_equal(id_pool_take_up_to(&pool, 1000, &id), 0);
	assert_int_equal(id, 77);
	id_pool_destroy(&pool);
}

TEST(ids_are_reused_oldest_first_even_as_the_pool_grows)
{
	static const uint32_t order[] = { 13, 12, 10, 11, 20, 21 };
	struct id_pool pool = { 0 };

	assert_int_equal(id_pool_add(&pool, 10, 4), 0);
	for (uint32_t id = 10; id <= 12; id++)
		assert_int_equal(id_pool_take(&pool), id);
	for (size_t i = 1; i <= 3; i++)
		id_pool_give_back(&pool, order[i]);
	assert_int_equal(id_pool_add(&pool, 20, 2), 0);
	for (size_t i = 0; i < ARRAY_SIZE(order); i++)
		assert_int_equal(id_pool_take(&pool), order[i]);
	assert_int_equal(pool.free, 0);
	id_pool_destroy(&pool);
}
