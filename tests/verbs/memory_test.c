/* Registration, and the end of a region. */
#include <sys/mman.h>
#include <unistd.h>

#include "harness/harness.h"

static const size_t sizes[] = { 64 * KIB, 64 * MIB };

static void expect_accepted(struct ibv_pd *pd, void *memory, size_t size, int access)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, size, access);

	require(mr && mr->addr == memory && mr->length == size);
	require(ibv_dereg_mr(mr) == 0);
}

/* Spoils the first page, one in the middle, or the last, of a small and a large mapping. */
static void for_each_page(void (*check)(struct ibv_pd *pd, char *memory, size_t size, char *page))
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));

	for (const size_t *size = sizes; size < sizes + COUNT_OF(sizes); size++) {
		const size_t offsets[] = { 0, *size / 2, *size - (size_t)getpagesize() };

		for (size_t i = 0; i < COUNT_OF(offsets); i++) {
			char *memory = map_memory(*size);

			expect_accepted(endpoint->pd, memory, *size, FULL_ACCESS);
			check(endpoint->pd, memory, *size, memory + offsets[i]);
			require(munmap(memory, *size) == 0);
		}
	}
	endpoint_close(endpoint);
}

static void check_unmapped(struct ibv_pd *pd, char *memory, size_t size, char *page)
{
	require(munmap(page, (size_t)getpagesize()) == 0);
	expect_refusal(ibv_reg_mr(pd, memory, size, 0), EFAULT);
	expect_refusal(ibv_reg_mr(pd, memory, size, FULL_ACCESS), EFAULT);
	if (page == memory)
		return;
	expect_accepted(pd, memory + 1, (size_t)(page - memory) - 1, FULL_ACCESS);
	expect_refusal(ibv_reg_mr(pd, memory + 1, (size_t)(page - memory), 0), EFAULT);
}

static void unmapped_memory_is_refused(void **state)
{
	for_each_page(check_unmapped);
}

static void check_protected(struct ibv_pd *pd, char *memory, size_t size, char *page)
{
	require(mprotect(page, (size_t)getpagesize(), PROT_READ) == 0);
	expect_refusal(ibv_reg_mr(pd, memory, size, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	expect_accepted(pd, memory, size, IBV_ACCESS_REMOTE_READ);
	require(mprotect(page, (size_t)getpagesize(), PROT_NONE) == 0);
	expect_refusal(ibv_reg_mr(pd, memory, size, 0), EFAULT);
}

static void read_only_memory_is_refused_for_writing(void **state)
{
	for_each_page(check_protected);
}

static void senseless_regions_are_refused(void **state)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_pd *pd = endpoint->pd;

	expect_refusal(ibv_reg_mr(pd, endpoint->buffer, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	expect_refusal(ibv_reg_mr(pd, endpoint->buffer, 8, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	expect_refusal(ibv_reg_mr(pd, endpoint->buffer, 0, 0), EINVAL);
	expect_refusal(ibv_reg_mr(pd, endpoint->buffer, SIZE_MAX, 0), EINVAL);
	expect_refusal(ibv_reg_mr(pd, NULL, 8, 0), EFAULT);
	endpoint_close(endpoint);
}

static void old_key_does_not_name_a_new_region(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	struct endpoint *target = pair.receiver;

	require(ibv_dereg_mr(target->mr) == 0);
	target->mr = ibv_reg_mr(target->pd, target->buffer, target->options.size, FULL_ACCESS);
	require(target->mr);
	post_send(pair.sender, IBV_WR_RDMA_WRITE, 1, 8);
	expect_wc(pair.sender->send_cq, 1, IBV_WC_REM_ACCESS_ERR);
	pair_close(pair);
}

static struct endpoint *open_large(struct peer *peer)
{
	struct endpoint_options options = endpoint_defaults(IBV_QPT_RC);

	options.size = 4 * MIB;
	return endpoint_open_to(peer, options);
}

static void stream_until_refused(struct peer *parent)
{
	struct endpoint *endpoint = open_large(parent);
	enum ibv_wr_opcode opcode;
	struct ibv_wc wc;

	peer_read(parent, &opcode, sizeof(opcode));
	post_send(endpoint, opcode, 1, 4 * MIB);
	expect_success(endpoint->send_cq, 1);
	peer_meet(parent);
	do {
		post_send(endpoint, opcode, 1, 4 * MIB);
		require(await_wc(endpoint->send_cq, &wc));
	} while (wc.status == IBV_WC_SUCCESS);
	assert_int_equal(wc.status, IBV_WC_REM_ACCESS_ERR);
	endpoint_close(endpoint);
}

/* A touch after that would be a segmentation fault. */
static void region_is_left_alone_once_deregistered_under_traffic(void **state)
{
	for (int run = 0; run < 6; run++) {
		enum ibv_wr_opcode opcode = run % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
		struct peer peer = peer_start(stream_until_refused, NULL);
		struct endpoint *endpoint = open_large(&peer);

		peer_write(&peer, &opcode, sizeof(opcode));
		peer_meet(&peer);
		sleep_ms(1);
		require(ibv_dereg_mr(endpoint->mr) == 0);
		endpoint->mr = NULL;
		require(mprotect(endpoint->buffer, endpoint->options.size, PROT_NONE) == 0);
		peer_finish(&peer);
		expect_event(endpoint->context, IBV_EVENT_QP_ACCESS_ERR, endpoint->qp);
		endpoint_close(endpoint);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(unmapped_memory_is_refused),
		cmocka_unit_test(read_only_memory_is_refused_for_writing),
		cmocka_unit_test(senseless_regions_are_refused),
		cmocka_unit_test(old_key_does_not_name_a_new_region),
		cmocka_unit_test(region_is_left_alone_once_deregistered_under_traffic),
	};

	return run_tests_apart(argc, argv, tests);
}
