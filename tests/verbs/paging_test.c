/* On-demand paging, and ibv_advise_mr(). */
#include <sys/mman.h>
#include <unistd.h>

#include "harness/harness.h"

enum {
	ON_DEMAND = FULL_ACCESS | IBV_ACCESS_ON_DEMAND,
	LENGTH = 3000,
	ADDITIONS = 500,
};

/* Registers the buffer again. An implicit region covers the whole address space. */
static void page_on_demand(struct endpoint *endpoint, bool is_implicit)
{
	require(ibv_dereg_mr(endpoint->mr) == 0);
	endpoint->mr = is_implicit ? ibv_reg_mr(endpoint->pd, NULL, SIZE_MAX, ON_DEMAND)
	                           : ibv_reg_mr(endpoint->pd, endpoint->buffer,
	                                        endpoint->options.size, ON_DEMAND);
	require(endpoint->mr);
	endpoint->local.rkey = endpoint->mr->rkey;
}

static struct pair open_on_demand(enum ibv_qp_type type, bool is_implicit)
{
	struct pair pair = { endpoint_open(endpoint_defaults(type)),
		             endpoint_open(endpoint_defaults(type)) };

	page_on_demand(pair.sender, is_implicit);
	page_on_demand(pair.receiver, is_implicit);
	endpoints_connect(pair.sender, pair.receiver);
	return pair;
}

static void map_anew(struct endpoint *endpoint, int protection)
{
	require(mmap(endpoint->buffer, endpoint->options.size, protection,
	             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == endpoint->buffer);
}

static void perform(struct pair pair, enum ibv_wr_opcode opcode, enum ibv_wc_status status)
{
	post_send(pair.sender, opcode, 1, is_atomic(opcode) ? sizeof(uint64_t) : LENGTH);
	expect_wc(pair.sender->send_cq, 1, status);
}

static void region_follows_the_address(void **state)
{
	for (int is_implicit = 0; is_implicit < 2; is_implicit++) {
		struct pair pair = open_on_demand(IBV_QPT_RC, is_implicit);
		uint64_t *word = (void *)pair.receiver->buffer;

		for (unsigned round = 1; round <= 4; round++) {
			map_anew(pair.sender, PROT_READ | PROT_WRITE);
			map_anew(pair.receiver, PROT_READ | PROT_WRITE);
			perform(pair, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_SUCCESS);
			assert_int_equal(*word, 1);
			pattern_fill(pair.sender->buffer, LENGTH, round);
			perform(pair, IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS);
			expect_pattern(pair.receiver->buffer, LENGTH, round);
			require(madvise(pair.sender->buffer, LENGTH, MADV_DONTNEED) == 0);
			perform(pair, IBV_WR_RDMA_READ, IBV_WC_SUCCESS);
			expect_pattern(pair.sender->buffer, LENGTH, round);
			expect_delivery(pair.sender, pair.receiver);
		}
		pair_close(pair);
	}
}

static void unreliable_transports_use_it_too(void **state)
{
	const enum ibv_qp_type types[] = { IBV_QPT_UC, IBV_QPT_UD };

	for (size_t i = 0; i < COUNT_OF(types); i++) {
		struct pair pair = open_on_demand(types[i], false);

		map_anew(pair.receiver, PROT_READ | PROT_WRITE);
		expect_delivery(pair.sender, pair.receiver);
		pair_close(pair);
	}
}

static void missing_page_is_an_error_completion(void **state)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		bool is_local;
		int protection;
		enum ibv_wc_status status;
	} rows[] = {
		{ IBV_WR_RDMA_WRITE, true, PROT_NONE, IBV_WC_LOC_PROT_ERR },
		{ IBV_WR_RDMA_WRITE, true, PROT_READ, IBV_WC_SUCCESS },
		{ IBV_WR_RDMA_READ, true, PROT_READ, IBV_WC_LOC_PROT_ERR },
		{ IBV_WR_RDMA_WRITE, false, PROT_READ, IBV_WC_REM_ACCESS_ERR },
		{ IBV_WR_RDMA_READ, false, PROT_NONE, IBV_WC_REM_ACCESS_ERR },
		{ IBV_WR_RDMA_READ, false, PROT_READ, IBV_WC_SUCCESS },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, false, PROT_READ, IBV_WC_REM_ACCESS_ERR },
		{ IBV_WR_SEND, false, PROT_READ, IBV_WC_REM_OP_ERR },
	};

	for (size_t i = 0; i < COUNT_OF(rows); i++) {
		struct pair pair = open_on_demand(IBV_QPT_RC, i % 2);

		post_recv(pair.receiver, 2, 0, LENGTH);
		map_anew(rows[i].is_local ? pair.sender : pair.receiver, rows[i].protection);
		perform(pair, rows[i].opcode, rows[i].status);
		if (rows[i].opcode == IBV_WR_SEND)
			expect_wc(pair.receiver->recv_cq, 2, IBV_WC_LOC_PROT_ERR);
		pair_close(pair);
	}
}

static void missing_page_fails_a_datagram_that_nobody_would_get(void **state)
{
	struct pair pair = open_on_demand(IBV_QPT_UD, false);

	pair.sender->remote.qpn = 0xabcd00;
	perform(pair, IBV_WR_SEND, IBV_WC_SUCCESS);
	map_anew(pair.sender, PROT_NONE);
	perform(pair, IBV_WR_SEND, IBV_WC_LOC_PROT_ERR);
	pair_close(pair);
}

static void implicit_region_fails_where_nothing_can_be_mapped(void **state)
{
	const uint64_t addresses[] = { 8, UINT64_C(1) << 63, UINT64_MAX - 2 * (uint64_t)LENGTH };

	for (size_t i = 0; i < COUNT_OF(addresses); i++) {
		struct pair pair = open_on_demand(IBV_QPT_RC, true);

		pair.sender->remote.iova = addresses[i];
		perform(pair, IBV_WR_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
		pair_close(pair);
	}
}

static void implicit_region_cannot_promise_huge_pages(void **state)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));

	expect_refusal(ibv_reg_mr(endpoint->pd, NULL, SIZE_MAX, ON_DEMAND | IBV_ACCESS_HUGETLB),
	               EINVAL);
	endpoint_close(endpoint);
}

static void write_until_refused(struct peer *parent)
{
	struct endpoint *endpoint = endpoint_open_to(parent, endpoint_defaults(IBV_QPT_RC));
	struct ibv_wc wc;

	for (unsigned count = 0;; count++) {
		post_send(endpoint, IBV_WR_RDMA_WRITE, 1, endpoint->options.size);
		require(await_wc(endpoint->send_cq, &wc));
		if (wc.status != IBV_WC_SUCCESS)
			break;
		if (count == 20)
			peer_meet(parent);
	}
	assert_int_equal(wc.status, IBV_WC_REM_ACCESS_ERR);
	endpoint_close(endpoint);
}

static void pages_may_go_under_traffic_from_another_process(void **state)
{
	struct peer peer = peer_start(write_until_refused, NULL);
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));

	page_on_demand(endpoint, false);
	endpoint_connect_peer(endpoint, &peer);
	peer_meet(&peer);
	map_anew(endpoint, PROT_NONE);
	peer_finish(&peer);
	expect_event(endpoint->context, IBV_EVENT_QP_ACCESS_ERR, endpoint->qp);
	endpoint_close(endpoint);
}

static void *add_repeatedly(void *pair)
{
	for (int i = 0; i < ADDITIONS; i++)
		perform(*(struct pair *)pair, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_SUCCESS);
	return NULL;
}

static void atomics_of_two_threads_all_count(void **state)
{
	struct pair first = open_on_demand(IBV_QPT_RC, true);
	struct pair second = open_on_demand(IBV_QPT_RC, true);

	second.sender->remote.iova = first.receiver->local.iova;

	pthread_t thread = thread_start(add_repeatedly, &second);

	add_repeatedly(&first);
	thread_finish(thread);
	assert_int_equal(*(uint64_t *)(void *)first.receiver->buffer, 2 * ADDITIONS);
	pair_close(first);
	pair_close(second);
}

static void reregistration_changes_the_kind(void **state)
{
	struct pair pair = pair_open(endpoint_defaults(IBV_QPT_RC));
	struct endpoint *target = pair.receiver;

	pattern_fill(pair.sender->buffer, LENGTH, 1);
	require(!ibv_rereg_mr(target->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ON_DEMAND));
	map_anew(target, PROT_READ | PROT_WRITE);
	perform(pair, IBV_WR_RDMA_WRITE, IBV_WC_SUCCESS);
	expect_pattern(target->buffer, LENGTH, 1);
	require(!ibv_rereg_mr(target->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, FULL_ACCESS));
	map_anew(target, PROT_NONE);
	memset(pair.sender->buffer, 0, LENGTH);
	perform(pair, IBV_WR_RDMA_READ, IBV_WC_SUCCESS);
	expect_pattern(pair.sender->buffer, LENGTH, 1);
	pair_close(pair);
}

static bool is_resident(uint8_t *page)
{
	unsigned char flags;

	require(mincore(page, 1, &flags) == 0);
	return flags & 1;
}

static int prefetch(struct ibv_pd *pd, struct ibv_sge sge, uint32_t flags)
{
	return ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, flags, &sge, 1);
}

static void only_advice_faults_pages_in(void **state)
{
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_sge sge;

	require(ibv_dereg_mr(endpoint->mr) == 0);
	map_anew(endpoint, PROT_READ | PROT_WRITE);
	endpoint->mr = ibv_reg_mr(endpoint->pd, endpoint->buffer, KIB, ON_DEMAND);
	require(endpoint->mr);
	sge = sge_at(endpoint, 0, KIB);
	require(ibv_advise_mr(endpoint->pd, 2 /* PREFETCH_NO_FAULT */, 0, &sge, 1) == 0);
	require(!is_resident(endpoint->buffer));
	require(prefetch(endpoint->pd, sge, IBV_ADVISE_MR_FLAG_FLUSH) == 0);
	require(is_resident(endpoint->buffer));
	endpoint_close(endpoint);
}

static void bad_advice_is_refused(void **state)
{
	const uint32_t flush = IBV_ADVISE_MR_FLAG_FLUSH;
	struct endpoint *endpoint = endpoint_open(endpoint_defaults(IBV_QPT_RC));
	struct ibv_pd *pd = endpoint->pd, *other = ibv_alloc_pd(endpoint->context);
	struct ibv_mr *read_only = ibv_reg_mr(pd, endpoint->buffer, KIB, IBV_ACCESS_ON_DEMAND);

	require(other && read_only);
	assert_int_equal(prefetch(pd, sge_at(endpoint, 0, 8), flush), ENOENT);
	page_on_demand(endpoint, false);

	struct ibv_sge sge = sge_at(endpoint, 0, 8);

	assert_int_equal(prefetch(other, sge, flush), EPERM);
	assert_int_equal(prefetch(pd, (struct ibv_sge){ sge.addr, 8, read_only->lkey }, flush),
	                 EPERM);
	assert_int_equal(prefetch(pd, sge_at(endpoint, 1, endpoint->options.size), flush), EFAULT);
	assert_int_equal(prefetch(pd, sge, 2), EINVAL);
	assert_int_equal(ibv_advise_mr(pd, 9, flush, &sge, 1), EOPNOTSUPP);
	map_anew(endpoint, PROT_NONE);
	assert_int_equal(prefetch(pd, sge, flush), EFAULT);
	assert_int_equal(prefetch(pd, sge, 0), 0);
	expect_refusal(ibv_reg_mr(pd, endpoint->buffer, SIZE_MAX, ON_DEMAND), EINVAL);
	require(ibv_dereg_mr(read_only) == 0 && ibv_dealloc_pd(other) == 0);
	endpoint_close(endpoint);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(region_follows_the_address),
		cmocka_unit_test(unreliable_transports_use_it_too),
		cmocka_unit_test(missing_page_is_an_error_completion),
		cmocka_unit_test(missing_page_fails_a_datagram_that_nobody_would_get),
		cmocka_unit_test(implicit_region_fails_where_nothing_can_be_mapped),
		cmocka_unit_test(implicit_region_cannot_promise_huge_pages),
		cmocka_unit_test(pages_may_go_under_traffic_from_another_process),
		cmocka_unit_test(atomics_of_two_threads_all_count),
		cmocka_unit_test(reregistration_changes_the_kind),
		cmocka_unit_test(only_advice_faults_pages_in),
		cmocka_unit_test(bad_advice_is_refused),
	};

	return run_tests_apart(argc, argv, tests);
}
