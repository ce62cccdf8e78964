/* Device memory, and the regions in it. */
#include "harness/harness.h"

enum {
	ZERO_BASED = FULL_ACCESS | IBV_ACCESS_ZERO_BASED,
	SIZE = 4096,
	OFFSET = 64,
	LENGTH = 1000,
};

static struct ibv_dm *allocate(struct ibv_context *context, size_t length)
{
	return ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = length });
}

static void perform(struct pair pair, enum ibv_wr_opcode opcode, size_t length,
                    enum ibv_wc_status status)
{
	post_send(pair.sender, opcode, 1, length);
	expect_wc(pair.sender->send_cq, 1, status);
}

static void peer_reaches_it_by_offset(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_dm *dm = allocate(pair.receiver->context, SIZE);
	struct ibv_mr *mr =
		dm ? ibv_reg_dm_mr(pair.receiver->pd, dm, OFFSET, LENGTH, ZERO_BASED) : NULL;
	uint8_t bytes[LENGTH];
	uint64_t word;

	require(mr);
	pair.sender->remote.iova = 0;
	pair.sender->remote.rkey = mr->rkey;
	perform(pair, IBV_WR_ATOMIC_FETCH_AND_ADD, sizeof(word), IBV_WC_SUCCESS);
	require(ibv_memcpy_from_dm(&word, dm, OFFSET, sizeof(word)) == 0 && word == 1);
	pattern_fill(pair.sender->buffer, LENGTH, 1);
	perform(pair, IBV_WR_RDMA_WRITE, LENGTH, IBV_WC_SUCCESS);
	require(ibv_memcpy_from_dm(bytes, dm, OFFSET, LENGTH) == 0);
	expect_pattern(bytes, LENGTH, 1);
	pattern_fill(bytes, LENGTH, 2);
	require(ibv_memcpy_to_dm(dm, OFFSET, bytes, LENGTH) == 0);
	perform(pair, IBV_WR_RDMA_READ, LENGTH, IBV_WC_SUCCESS);
	expect_pattern(pair.sender->buffer, LENGTH, 2);
	perform(pair, IBV_WR_RDMA_WRITE, LENGTH + 1, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(ibv_free_dm(dm), EBUSY);
	require(ibv_dereg_mr(mr) == 0 && ibv_free_dm(dm) == 0);
	pair_close(pair);
}

static void message_is_sent_from_it(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_dm *dm = allocate(pair.sender->context, SIZE);
	struct ibv_mr *mr = dm ? ibv_reg_dm_mr(pair.sender->pd, dm, 0, SIZE, ZERO_BASED) : NULL;
	struct request request;
	uint8_t bytes[LENGTH];

	require(mr);
	pattern_fill(bytes, LENGTH, 3);
	require(ibv_memcpy_to_dm(dm, OFFSET, bytes, LENGTH) == 0);
	post_recv(pair.receiver, 2, 0, LENGTH);
	request_init(&request, pair.sender, IBV_WR_SEND, 1, LENGTH);
	request.sge = (struct ibv_sge){ OFFSET, LENGTH, mr->lkey };
	request_post(pair.sender, &request);
	expect_success(pair.sender->send_cq, 1);
	expect_success(pair.receiver->recv_cq, 2);
	expect_pattern(pair.receiver->buffer, LENGTH, 3);
	require(ibv_dereg_mr(mr) == 0 && ibv_free_dm(dm) == 0);
	pair_close(pair);
}

static void contexts_share_it_and_closing_one_frees_its_part(void **state)
{
	struct ibv_context *first = open_device(0), *second = open_device(0);
	struct ibv_pd *pd = ibv_alloc_pd(first);
	struct ibv_device_attr_ex attr;

	require(pd && ibv_query_device_ex(first, NULL, &attr) == 0);
	expect_refusal(allocate(first, attr.max_dm_size + 1), EINVAL);
	expect_refusal(allocate(first, 0), EINVAL);

	struct ibv_dm *dm = allocate(first, attr.max_dm_size);

	require(dm && ibv_reg_dm_mr(pd, dm, 0, SIZE, ZERO_BASED));
	expect_refusal(allocate(second, 4), ENOMEM);
	require(ibv_close_device(first) == 0);
	dm = allocate(second, attr.max_dm_size);
	require(dm && ibv_free_dm(dm) == 0 && ibv_close_device(second) == 0);
}

static void bad_ranges_and_flags_are_refused(void **state)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_pd *pd = endpoint->pd;
	struct ibv_dm *dm = allocate(endpoint->context, SIZE);
	uint8_t *bytes = endpoint->buffer;

	require(dm);
	assert_int_equal(ibv_memcpy_to_dm(dm, 2, bytes, 4), EINVAL);
	assert_int_equal(ibv_memcpy_from_dm(bytes, dm, 0, 6), EINVAL);
	assert_int_equal(ibv_memcpy_to_dm(dm, SIZE, bytes, 4), EFAULT);
	assert_int_equal(ibv_memcpy_from_dm(bytes, dm, UINT64_MAX - 3, 8), EFAULT);
	expect_refusal(ibv_reg_dm_mr(pd, dm, 0, SIZE, FULL_ACCESS), EINVAL);
	expect_refusal(ibv_reg_dm_mr(pd, dm, 0, SIZE, ZERO_BASED | IBV_ACCESS_ON_DEMAND), EINVAL);
	expect_refusal(ibv_reg_dm_mr(pd, dm, 4, SIZE, ZERO_BASED), EINVAL);

	struct ibv_mr *mr = ibv_reg_dm_mr(pd, dm, 0, SIZE, ZERO_BASED);

	require(mr);
	assert_int_equal(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, bytes, 8, 0),
	                 IBV_REREG_MR_ERR_CMD);
	require(ibv_dereg_mr(mr) == 0 && ibv_free_dm(dm) == 0);
	endpoint_close(endpoint);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(peer_reaches_it_by_offset),
		cmocka_unit_test(message_is_sent_from_it),
		cmocka_unit_test(contexts_share_it_and_closing_one_frees_its_part),
		cmocka_unit_test(bad_ranges_and_flags_are_refused),
	};

	return run_tests_apart(argc, argv, tests);
}
