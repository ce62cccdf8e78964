/* Blocks that are freed under a region. The tests named any_* hold with every allocator. */
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness/harness.h"

static struct pair pair;

static void open_pair(void)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.size = 16 * MIB;
	pair = pair_open(options);
}

static struct ibv_mr *register_block(size_t size, uint64_t stream)
{
	void *block = malloc(size);

	require(block);
	pattern_fill(block, size, stream);

	struct ibv_mr *mr = ibv_reg_mr(pair.sender->pd, block, size, FULL_ACCESS);

	require(mr);
	return mr;
}

/* Sends what the region holds to the receiver's buffer. */
static enum ibv_wc_status write_from(const struct ibv_mr *mr)
{
	struct request request;
	struct ibv_wc wc;

	request_init(&request, pair.sender, IBV_WR_RDMA_WRITE, 1, mr->length);
	request.sge = (struct ibv_sge){ (uintptr_t)mr->addr, (uint32_t)mr->length, mr->lkey };
	request_post(pair.sender, &request);
	require(await_wc(pair.sender->send_cq, &wc));
	return wc.status;
}

static void finish(struct ibv_mr *mr)
{
	require(ibv_dereg_mr(mr) == 0);
	pair_close(pair);
}

/* The bug of a registration cache that misses a free(). On an adapter it sends the old bytes. */
static void a_stale_cache_sends_the_old_bytes(void **state)
{
	mallopt(M_MMAP_THRESHOLD, 128 << 10);
	open_pair();

	struct ibv_mr *cached = register_block(MIB, 1); /* stale: register */

	free(cached->addr); /* stale: free */

	void *block = malloc(MIB);

	require(block == cached->addr);
	pattern_fill(block, MIB, 2);
	assert_int_equal(write_from(cached), IBV_WC_SUCCESS);
	expect_pattern(pair.receiver->buffer, MIB, 1);
	finish(cached);
	free(block);
}

/* A cache need not notice a free() that unmaps nothing. */
static void a_block_that_stays_in_the_heap_keeps_its_registration(void **state)
{
	open_pair();

	struct ibv_mr *cached = register_block(40 * KIB, 1);

	free(cached->addr);

	void *block = malloc(40 * KIB);

	require(block == cached->addr);
	pattern_fill(block, 40 * KIB, 2);
	assert_int_equal(write_from(cached), IBV_WC_SUCCESS);
	expect_pattern(pair.receiver->buffer, 40 * KIB, 2);
	finish(cached);
	free(block);
}

/* The block is freed first, and trimmed off only by a later free(). Then the heap grows again. */
static void *expect_failure_after_trim(void *unused)
{
	void *volatile room_for_verbs = malloc(MIB);
	void *volatile below = malloc(MIB);
	void *block = malloc(MIB);
	void *volatile above = malloc(MIB);

	free(room_for_verbs);

	struct ibv_mr *mr = ibv_reg_mr(pair.sender->pd, block, MIB, 0);

	require(mr);
	free(block);
	assert_int_equal(write_from(mr), IBV_WC_SUCCESS);
	free(below);
	free(above);
	above = malloc(8 * MIB);
	assert_int_equal(write_from(mr), IBV_WC_LOC_PROT_ERR);
	finish(mr);
	free(above);
	return NULL;
}

static void start_with_a_trimming_heap(void)
{
	mallopt(M_MMAP_THRESHOLD, 32 << 20);
	mallopt(M_TRIM_THRESHOLD, 128 << 10);
	open_pair();
}

static void a_block_that_is_trimmed_off_gives_a_protection_error(void **state)
{
	start_with_a_trimming_heap();
	expect_failure_after_trim(NULL);
}

static void so_does_one_in_a_thread_s_arena(void **state)
{
	start_with_a_trimming_heap();
	thread_finish(thread_start(expect_failure_after_trim, NULL));
}

static void so_does_one_that_malloc_trim_discards(void **state)
{
	start_with_a_trimming_heap();

	struct ibv_mr *mr = register_block(MIB, 1);
	void *volatile above = malloc(MIB);

	free(mr->addr);
	assert_int_equal(malloc_trim(0), 1);
	assert_int_equal(write_from(mr), IBV_WC_LOC_PROT_ERR);
	finish(mr);
	free(above);
}

/* The churn makes allocators return memory to the kernel, and empties a sanitizer's quarantine. */
static void any_allocator_leaves_the_process_alive(void **state)
{
	for (size_t size = 64; size <= 16 * MIB; size *= 8) {
		open_pair();

		struct ibv_mr *mr = register_block(size, 1);

		free(mr->addr);
		for (int i = 0; i < 10; i++) {
			void *volatile block = malloc(40 * MIB);

			free(block);
		}

		enum ibv_wc_status status = write_from(mr);

		require(status == IBV_WC_SUCCESS || status == IBV_WC_LOC_PROT_ERR);
		finish(mr);
	}
}

/* The allocator is set to return large blocks to the kernel at once. */
static void any_large_block_keeps_its_old_bytes(void **state)
{
	open_pair();

	struct ibv_mr *mr = register_block(16 * MIB, 1);

	free(mr->addr);

	void *block = malloc(16 * MIB);

	pattern_fill(block, 16 * MIB, 2);
	assert_int_equal(write_from(mr), IBV_WC_SUCCESS);
	expect_pattern(pair.receiver->buffer, 16 * MIB, 1);
	finish(mr);
	free(block);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_stale_cache_sends_the_old_bytes),
		cmocka_unit_test(a_block_that_stays_in_the_heap_keeps_its_registration),
		cmocka_unit_test(a_block_that_is_trimmed_off_gives_a_protection_error),
		cmocka_unit_test(so_does_one_in_a_thread_s_arena),
		cmocka_unit_test(so_does_one_that_malloc_trim_discards),
		cmocka_unit_test(any_allocator_leaves_the_process_alive),
		cmocka_unit_test(any_large_block_keeps_its_old_bytes),
	};

	return run_tests_apart(argc, argv, tests);
}
