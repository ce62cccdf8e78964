/* Memory windows and invalidation. The receiver owns the window, and the sender is its peer. */
#include "harness/harness.h"

enum {
	OFFSET = 4096,
	LENGTH = 256
};

struct fixture {
	struct endpoint *owner;
	struct endpoint *peer;
	struct ibv_mr *mr; /* no peer can reach it but through a window */
	struct ibv_mw *mw;
	uint32_t rkey;
};

static struct fixture fixture_open(enum ibv_qp_type qp_type, enum ibv_mw_type type, int mr_access)
{
	struct pair pair = pair_open(endpoint_defaults(qp_type));
	struct fixture fixture = { .owner = pair.receiver, .peer = pair.sender };

	fixture.mr =
		ibv_reg_mr(fixture.owner->pd, fixture.owner->buffer, (size_t)2 * OFFSET, mr_access);
	fixture.mw = ibv_alloc_mw(fixture.owner->pd, type);
	require(fixture.mr && fixture.mw);
	fixture.rkey = fixture.mw->rkey;
	memset(fixture.peer->buffer, 0x5a, LENGTH + 1);
	return fixture;
}

static struct fixture usual_fixture(enum ibv_mw_type type)
{
	return fixture_open(IBV_QPT_RC, type, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
}

static void fixture_close(struct fixture *fixture)
{
	require(!fixture->mw || ibv_dealloc_mw(fixture->mw) == 0);
	require(ibv_dereg_mr(fixture->mr) == 0);
	pair_close((struct pair){ fixture->peer, fixture->owner });
}

static uint64_t start_of(const struct fixture *fixture)
{
	return (uintptr_t)fixture->owner->buffer + OFFSET;
}

static void post_bind(struct fixture *fixture, uint64_t id, uint64_t length, unsigned access)
{
	struct ibv_mw_bind_info info = { fixture->mr, start_of(fixture), length, access };
	struct ibv_mw_bind bind = { id, IBV_SEND_SIGNALED, info };
	struct request request;

	fixture->rkey = ibv_inc_rkey(fixture->rkey);
	if (fixture->mw->type == IBV_MW_TYPE_1) {
		assert_int_equal(ibv_bind_mw(fixture->owner->qp, fixture->mw, &bind), 0);
		assert_int_equal(fixture->mw->rkey, fixture->rkey);
		return;
	}
	request_init(&request, fixture->owner, IBV_WR_BIND_MW, id, 0);
	request.wr.num_sge = 0;
	request.wr.bind_mw.mw = fixture->mw;
	request.wr.bind_mw.rkey = fixture->rkey;
	request.wr.bind_mw.bind_info = info;
	request_post(fixture->owner, &request);
	fixture->mw->rkey = fixture->rkey;
}

static void bind_for_writes(struct fixture *fixture)
{
	post_bind(fixture, 1, LENGTH, IBV_ACCESS_REMOTE_WRITE);
	assert_int_equal(expect_success(fixture->owner->send_cq, 1).opcode, IBV_WC_BIND_MW);
}

static void post_invalidate(const struct endpoint *endpoint, enum ibv_wr_opcode opcode, uint64_t id,
                            uint32_t rkey)
{
	struct request request;

	request_init(&request, endpoint, opcode, id, 8);
	request.wr.num_sge = opcode == IBV_WR_SEND_WITH_INV;
	request.wr.invalidate_rkey = rkey;
	request_post(endpoint, &request);
}

static void expect_access(const struct fixture *fixture, enum ibv_wr_opcode opcode,
                          uint64_t address, size_t length, uint32_t rkey, enum ibv_wc_status status)
{
	struct request request;

	request_init(&request, fixture->peer, opcode, 7, length);
	request_aim(&request, address, rkey);
	request_post(fixture->peer, &request);
	expect_wc(fixture->peer->send_cq, 7, status);
	if (status != IBV_WC_SUCCESS)
		expect_event(fixture->owner->context, IBV_EVENT_QP_ACCESS_ERR, fixture->owner->qp);
}

static void expect_write(const struct fixture *fixture, uint32_t rkey, enum ibv_wc_status status)
{
	expect_access(fixture, IBV_WR_RDMA_WRITE, start_of(fixture), LENGTH, rkey, status);
}

static void window_opens_its_range_and_no_more(void **state)
{
	for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		struct fixture fixture = usual_fixture(type);

		bind_for_writes(&fixture);
		expect_write(&fixture, fixture.rkey, IBV_WC_SUCCESS);
		assert_memory_equal(fixture.owner->buffer + OFFSET, fixture.peer->buffer, LENGTH);
		expect_access(&fixture, IBV_WR_RDMA_WRITE, start_of(&fixture), LENGTH + 1,
		              fixture.rkey, IBV_WC_REM_ACCESS_ERR);
		assert_int_equal(fixture.owner->buffer[OFFSET + LENGTH], 0);
		fixture_close(&fixture);
	}
}

static void window_gives_only_its_own_rights(void **state)
{
	struct fixture fixture =
		fixture_open(IBV_QPT_RC, IBV_MW_TYPE_2, FULL_ACCESS | IBV_ACCESS_MW_BIND);

	bind_for_writes(&fixture);
	expect_access(&fixture, IBV_WR_RDMA_READ, start_of(&fixture), 8, fixture.rkey,
	              IBV_WC_REM_ACCESS_ERR);
	fixture_close(&fixture);
}

static void unbound_window_opens_nothing(void **state)
{
	struct fixture fixture = usual_fixture(IBV_MW_TYPE_1);

	expect_write(&fixture, fixture.rkey, IBV_WC_REM_ACCESS_ERR);
	fixture_close(&fixture);
}

static void binding_type_1_again_retires_the_old_key(void **state)
{
	struct fixture fixture = usual_fixture(IBV_MW_TYPE_1);

	bind_for_writes(&fixture);

	uint32_t old_key = fixture.rkey;

	bind_for_writes(&fixture);
	expect_write(&fixture, fixture.rkey, IBV_WC_SUCCESS);
	expect_write(&fixture, old_key, IBV_WC_REM_ACCESS_ERR);
	fixture_close(&fixture);
}

static void zero_based_window_counts_from_its_start(void **state)
{
	struct fixture fixture = usual_fixture(IBV_MW_TYPE_2);

	post_bind(&fixture, 1, LENGTH, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED);
	expect_success(fixture.owner->send_cq, 1);
	expect_access(&fixture, IBV_WR_RDMA_WRITE, 8, 8, fixture.rkey, IBV_WC_SUCCESS);
	assert_int_equal(fixture.owner->buffer[OFFSET + 7], 0);
	assert_int_equal(fixture.owner->buffer[OFFSET + 8], 0x5a);
	fixture_close(&fixture);
}

static void local_invalidate_closes_the_window_until_it_is_bound_again(void **state)
{
	struct fixture fixture = usual_fixture(IBV_MW_TYPE_2);

	for (int round = 0; round < 300; round++) {
		bind_for_writes(&fixture);
		expect_write(&fixture, fixture.rkey, IBV_WC_SUCCESS);
		post_invalidate(fixture.owner, IBV_WR_LOCAL_INV, 2, fixture.rkey);
		assert_int_equal(expect_success(fixture.owner->send_cq, 2).opcode,
		                 IBV_WC_LOCAL_INV);
	}
	expect_write(&fixture, fixture.rkey, IBV_WC_REM_ACCESS_ERR);
	fixture_close(&fixture);
}

static void send_with_invalidate_closes_the_window_and_says_so(void **state)
{
	struct fixture fixture = usual_fixture(IBV_MW_TYPE_2);

	bind_for_writes(&fixture);
	post_recv(fixture.owner, 5, 0, KIB);
	post_invalidate(fixture.peer, IBV_WR_SEND_WITH_INV, 6, fixture.rkey);
	expect_success(fixture.peer->send_cq, 6);

	struct ibv_wc wc = expect_success(fixture.owner->recv_cq, 5);

	assert_int_equal(wc.wc_flags, IBV_WC_WITH_INV);
	assert_int_equal(wc.invalidated_rkey, fixture.rkey);
	assert_int_equal(wc.byte_len, 8);
	expect_write(&fixture, fixture.rkey, IBV_WC_REM_ACCESS_ERR);
	fixture_close(&fixture);
}

static void send_with_a_bad_key_to_invalidate_fails_the_receive(void **state)
{
	struct fixture fixture = usual_fixture(IBV_MW_TYPE_2);

	bind_for_writes(&fixture);
	post_recv(fixture.owner, 5, 0, KIB);
	post_invalidate(fixture.peer, IBV_WR_SEND_WITH_INV, 6, ibv_inc_rkey(fixture.rkey));
	expect_wc(fixture.peer->send_cq, 6, IBV_WC_REM_ACCESS_ERR);
	expect_wc(fixture.owner->recv_cq, 5, IBV_WC_LOC_ACCESS_ERR);
	expect_state(fixture.peer->qp, IBV_QPS_ERR);
	expect_state(fixture.owner->qp, IBV_QPS_ERR);
	fixture_close(&fixture);
}

static void only_a_bound_window_of_type_2_can_be_invalidated(void **state)
{
	for (int which = 0; which < 3; which++) {
		struct fixture fixture = usual_fixture(which == 0 ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2);

		if (which == 0)
			bind_for_writes(&fixture);
		post_invalidate(fixture.owner, IBV_WR_LOCAL_INV, 2,
		                which == 2 ? fixture.mr->rkey : fixture.rkey);
		expect_wc(fixture.owner->send_cq, 2, IBV_WC_MW_BIND_ERR);
		fixture_close(&fixture);
	}
}

static void only_the_qp_that_bound_a_window_can_invalidate_it(void **state)
{
	struct fixture fixture = usual_fixture(IBV_MW_TYPE_2);
	struct endpoint other = *fixture.owner;

	bind_for_writes(&fixture);
	other.qp = endpoint_create_qp(fixture.owner);
	other.local.qpn = other.qp->qp_num;
	endpoint_bring_to(&other, other.local, IBV_QPS_RTS);
	post_invalidate(&other, IBV_WR_LOCAL_INV, 2, fixture.rkey);
	expect_wc(other.send_cq, 2, IBV_WC_MW_BIND_ERR);
	expect_write(&fixture, fixture.rkey, IBV_WC_SUCCESS);
	require(ibv_destroy_qp(other.qp) == 0);
	fixture_close(&fixture);
}

static void bad_bind_fails_in_its_place_and_the_rest_flush(void **state)
{
	const struct {
		int mr_access;
		uint64_t length;
	} cases[] = {
		{ IBV_ACCESS_LOCAL_WRITE, LENGTH },
		{ IBV_ACCESS_MW_BIND, LENGTH },
		{ IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND, OFFSET + 1 },
	};

	for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
		struct fixture fixture =
			fixture_open(IBV_QPT_RC, i % 2 + 1, cases[i / 2].mr_access);

		post_send(fixture.owner, IBV_WR_SEND, 1, 8);
		post_bind(&fixture, 2, cases[i / 2].length, IBV_ACCESS_REMOTE_WRITE);
		post_send(fixture.owner, IBV_WR_RDMA_WRITE, 3, 8);
		post_recv(fixture.peer, 9, 0, KIB);
		expect_success(fixture.owner->send_cq, 1);
		expect_wc(fixture.owner->send_cq, 2, IBV_WC_MW_BIND_ERR);
		expect_flush(fixture.owner->send_cq, 3);
		expect_state(fixture.owner->qp, IBV_QPS_ERR);
		fixture_close(&fixture);
	}
}

static void type_2_must_be_invalidated_before_it_is_bound_again(void **state)
{
	struct fixture fixture = usual_fixture(IBV_MW_TYPE_2);

	bind_for_writes(&fixture);
	post_bind(&fixture, 2, LENGTH, IBV_ACCESS_REMOTE_WRITE);
	expect_wc(fixture.owner->send_cq, 2, IBV_WC_MW_BIND_ERR);
	fixture_close(&fixture);
}

static void type_2_serves_only_the_qp_that_bound_it(void **state)
{
	for (enum ibv_mw_type type = IBV_MW_TYPE_1; type <= IBV_MW_TYPE_2; type++) {
		struct fixture fixture = usual_fixture(type);

		bind_for_writes(&fixture);
		require(ibv_destroy_qp(fixture.owner->qp) == 0);
		fixture.owner->qp = endpoint_create_qp(fixture.owner);
		fixture.owner->local.qpn = fixture.owner->qp->qp_num;
		move_qp(fixture.peer->qp, IBV_QPS_RESET);
		endpoints_connect(fixture.peer, fixture.owner);
		expect_write(&fixture, fixture.rkey,
		             type == IBV_MW_TYPE_1 ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
		fixture_close(&fixture);
	}
}

static void window_is_no_lkey(void **state)
{
	struct fixture fixture = usual_fixture(IBV_MW_TYPE_1);
	struct request request;

	bind_for_writes(&fixture);
	request_init(&request, fixture.owner, IBV_WR_RDMA_WRITE, 2, 8);
	request.sge = (struct ibv_sge){ start_of(&fixture), 8, fixture.rkey };
	request_post(fixture.owner, &request);
	expect_wc(fixture.owner->send_cq, 2, IBV_WC_LOC_PROT_ERR);
	fixture_close(&fixture);
}

static void region_is_busy_while_a_window_is_bound_to_it(void **state)
{
	struct fixture fixture = usual_fixture(IBV_MW_TYPE_1);

	bind_for_writes(&fixture);
	assert_int_equal(ibv_dereg_mr(fixture.mr), EBUSY);
	expect_write(&fixture, fixture.rkey, IBV_WC_SUCCESS);
	require(ibv_dealloc_mw(fixture.mw) == 0);
	fixture.mw = NULL;
	expect_write(&fixture, fixture.rkey, IBV_WC_REM_ACCESS_ERR);
	fixture_close(&fixture);
}

static void uc_binds_too_and_recovers_from_a_bad_one(void **state)
{
	struct fixture fixture = fixture_open(IBV_QPT_UC, IBV_MW_TYPE_2,
	                                      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);

	post_bind(&fixture, 2, OFFSET + 1, IBV_ACCESS_REMOTE_WRITE);
	post_bind(&fixture, 3, LENGTH, IBV_ACCESS_REMOTE_WRITE);
	eventually(state_of(fixture.owner->qp) == IBV_QPS_SQE);
	move_qp(fixture.owner->qp, IBV_QPS_RTS);
	post_bind(&fixture, 4, LENGTH, IBV_ACCESS_REMOTE_WRITE);
	expect_wc(fixture.owner->send_cq, 2, IBV_WC_MW_BIND_ERR);
	expect_flush(fixture.owner->send_cq, 3);
	expect_success(fixture.owner->send_cq, 4);
	post_recv(fixture.owner, 5, 0, KIB);
	expect_write(&fixture, fixture.rkey, IBV_WC_SUCCESS);
	post_send(fixture.peer, IBV_WR_SEND, 6, 8);
	expect_success(fixture.owner->recv_cq, 5);
	assert_memory_equal(fixture.owner->buffer + OFFSET, fixture.peer->buffer, LENGTH);
	fixture_close(&fixture);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(window_opens_its_range_and_no_more),
		cmocka_unit_test(window_gives_only_its_own_rights),
		cmocka_unit_test(unbound_window_opens_nothing),
		cmocka_unit_test(binding_type_1_again_retires_the_old_key),
		cmocka_unit_test(zero_based_window_counts_from_its_start),
		cmocka_unit_test(local_invalidate_closes_the_window_until_it_is_bound_again),
		cmocka_unit_test(send_with_invalidate_closes_the_window_and_says_so),
		cmocka_unit_test(send_with_a_bad_key_to_invalidate_fails_the_receive),
		cmocka_unit_test(only_a_bound_window_of_type_2_can_be_invalidated),
		cmocka_unit_test(only_the_qp_that_bound_a_window_can_invalidate_it),
		cmocka_unit_test(bad_bind_fails_in_its_place_and_the_rest_flush),
		cmocka_unit_test(type_2_must_be_invalidated_before_it_is_bound_again),
		cmocka_unit_test(type_2_serves_only_the_qp_that_bound_it),
		cmocka_unit_test(window_is_no_lkey),
		cmocka_unit_test(region_is_busy_while_a_window_is_bound_to_it),
		cmocka_unit_test(uc_binds_too_and_recovers_from_a_bad_one),
	};

	return run_tests_apart(argc, argv, tests);
}
